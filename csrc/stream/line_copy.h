/* Whole cache lines on their way from scratch to memory, past the caches. */
#ifndef INITFAST_LINE_COPY_H
#define INITFAST_LINE_COPY_H

#include "stream/tile.h"

enum { CACHE_LINE = 64 };

typedef struct {
    char *to;
    const char *from;
    size_t lines;
} line_copy;

#endif
