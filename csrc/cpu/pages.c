#define _DEFAULT_SOURCE
#include "cpu/pages.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

bool initfast_is_resident(const char *address) {
    unsigned char state = 0;
    uintptr_t page = (uintptr_t)address & -(uintptr_t)sysconf(_SC_PAGESIZE);
    return mincore((void *)page, 1, (void *)&state) == 0 && state & 1;
}

void initfast_prefer_huge_pages(char *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
    const char *allowed = getenv("NUMPY_MADVISE_HUGEPAGE");
    if (allowed && atoi(allowed) == 0) return;
    uintptr_t first = ((uintptr_t)start + HUGE_PAGE - 1) & -(uintptr_t)HUGE_PAGE;
    uintptr_t end = ((uintptr_t)start + bytes) & -(uintptr_t)HUGE_PAGE;
    if (first < end && !initfast_is_resident((char *)end - 1)) {
        madvise((void *)first, end - first, MADV_HUGEPAGE); /* only advice: failure is harmless */
    }
#endif
}
