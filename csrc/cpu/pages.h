/* What the operating system knows of a buffer's pages, and what it should be told. */
#ifndef INITFAST_PAGES_H
#define INITFAST_PAGES_H

#include "stream/tile.h"

enum { HUGE_PAGE = 2 << 20 };

bool initfast_is_resident(const char *address);

/* First touch costs more than sampling, and a huge page takes one fault in place of 512. */
void initfast_prefer_huge_pages(char *start, size_t bytes);

#endif
