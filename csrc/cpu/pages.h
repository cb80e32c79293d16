/* What the operating system knows of a buffer's pages, and what it should be told. */
#ifndef INITFAST_PAGES_H
#define INITFAST_PAGES_H

#include "stream/tile.h"

enum { HUGE_PAGE = 2 << 20 };

bool initfast_is_resident(const char *address);

#endif
