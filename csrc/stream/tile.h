/* How the stream is laid out, and what every part of the library shares. */
#ifndef INITFAST_TILE_H
#define INITFAST_TILE_H

#include "initfast.h"

#ifndef __CUDACC_RTC__
#include <string.h>
#endif

#define INLINE static inline __attribute__((always_inline))

/* A tile is 16 rows of 8 columns. Each column comes from three Philox blocks of its own. */
enum { TILE_ROWS = 16, TILE_COLUMNS = 8, TILE = TILE_ROWS * TILE_COLUMNS };

/* The top four bits of the position. Adding USE_REFINEMENT gives a use's float64 low bits. */
enum { USE_UNIFORM, USE_NORMAL, USE_TRUNCATED, USE_TAIL, USE_SPARSE, USE_REFINEMENT = 8 };

#define FORMAT_SIZE(format)                                                                        \
    ((format) == INITFAST_FLOAT64    ? 8                                                           \
     : (format) == INITFAST_FLOAT32  ? 4                                                           \
     : (format) <= INITFAST_BFLOAT16 ? 2                                                           \
                                     : 1)

#endif
