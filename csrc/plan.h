/* A distribution in one number format, reduced to the constants that the kernels need. */
#ifndef INITFAST_PLAN_H
#define INITFAST_PLAN_H

#ifdef __CUDACC_RTC__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#endif

#define INLINE static inline __attribute__((always_inline))

/* A tile is 16 rows of 8 columns. Each column comes from three Philox blocks of its own. */
enum { TILE_ROWS = 16, TILE_COLUMNS = 8, TILE = TILE_ROWS * TILE_COLUMNS };

typedef enum { FLOAT64, FLOAT32, FLOAT16, BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2 } initfast_format;

typedef enum {
    CONSTANT,
    UNIFORM,
    UNIFORM_FOLDED, /* the same values in fewer steps: loc and scale apply to the cells' numbers */
    NORMAL,
    TRUNCATED_CENTRE,
    TRUNCATED_TAIL,
} initfast_kind;

/* The top four bits of the position. Adding USE_REFINEMENT gives a use's float64 low bits. */
enum { USE_UNIFORM, USE_NORMAL, USE_TRUNCATED, USE_TAIL, USE_SPARSE, USE_REFINEMENT = 8 };

enum { SLOPE_TERMS = 12 };

typedef struct {
    uint32_t word[4];
} initfast_key;

typedef struct {
    initfast_kind kind;
    initfast_format format;
    uint32_t use;
    /* A value is loc + scale * (standard draw), held between least and most. */
    bool clamps; /* false where no float32 draw can pass a limit */
    double loc64, scale64, least64, most64;
    float loc, scale, least, most;
    /* Truncated kinds: the names are those of docs/stream.md. */
    float origin, mass, below, above, depth, curvature, slope[SLOPE_TERMS];
} initfast_plan;

#define FORMAT_SIZE(format)                                                                        \
    ((format) == FLOAT64 ? 8 : (format) == FLOAT32 ? 4 : (format) <= BFLOAT16 ? 2 : 1)

#endif
