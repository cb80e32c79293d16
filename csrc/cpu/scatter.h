/* Copies a block from scratch to strided memory. */
#ifndef INITFAST_SCATTER_H
#define INITFAST_SCATTER_H

#include "stream/tile.h"

typedef struct {
    size_t extent;
    ptrdiff_t to_stride, from_stride;
} copy_axis;

/* The axes come with the smallest `to_stride` first, and may be reordered. */
void initfast_scatter(char *to, const char *from, copy_axis *axes, int count, size_t size,
                      bool swap_bytes);

#endif
