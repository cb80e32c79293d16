/* What an instruction set provides to the rest of the library. */
#ifndef INITFAST_BACKEND_H
#define INITFAST_BACKEND_H

#include "stream/line_copy.h"

/* Writes whole tiles, and carries out `copy` meanwhile, so that arithmetic hides memory's time.
 * The tiles must not cross a multiple of 2^32 columns. */
typedef void tile_kernel(const initfast_plan *plan, initfast_key key, uint64_t first_tile,
                         size_t tiles, char *to, line_copy copy);

typedef struct {
    tile_kernel *kernel[INITFAST_TRUNCATED_TAIL + 1][INITFAST_FLOAT8_E5M2 + 1];
    bool streams;
} backend;

extern const backend initfast_avx512, initfast_avx2, initfast_neon, initfast_portable;

const backend *initfast_current_backend(void);

#endif
