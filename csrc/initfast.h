/* The C library's interface: plan a distribution, describe a destination, fill it.
 * Callers validate their arguments; nothing here reports bad ones. */
#ifndef INITFAST_H
#define INITFAST_H

#ifdef __CUDACC_RTC__ /* NVRTC has no standard headers */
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
#endif

typedef enum {
    INITFAST_FLOAT64,
    INITFAST_FLOAT32,
    INITFAST_FLOAT16,
    INITFAST_BFLOAT16,
    INITFAST_FLOAT8_E4M3FN,
    INITFAST_FLOAT8_E5M2,
} initfast_format;

/* Which kernel a plan takes. */
typedef enum {
    INITFAST_CONSTANT,
    INITFAST_UNIFORM,
    INITFAST_UNIFORM_FOLDED, /* the same values sooner: loc and scale apply to the cells' numbers */
    INITFAST_NORMAL,
    INITFAST_TRUNCATED_CENTRE,
    INITFAST_TRUNCATED_TAIL,
} initfast_kind;

enum {
    INITFAST_SLOPE_TERMS = 12,
    INITFAST_MAX_AXES = 60, /* axes of one element are dropped, and 2^60 elements have no more */
    INITFAST_GPU_THREADS = 256, /* in a block */
};

typedef struct {
    uint32_t word[4];
} initfast_key;

/* A distribution in one number format, reduced to the constants that the kernels need. */
typedef struct {
    initfast_kind kind;
    initfast_format format;
    uint32_t use;
    /* A value is loc + scale * (standard draw), held between least and most. */
    bool clamps; /* false where no float32 draw can pass a limit */
    double loc64, scale64, least64, most64;
    float loc, scale, least, most;
    /* Truncated kinds: the names are those of docs/stream.md. */
    float origin, mass, below, above, depth, curvature, slope[INITFAST_SLOPE_TERMS];
} initfast_plan;

typedef struct {
    uint64_t extent;
    uint64_t step;  /* between neighbours' flat indices in the whole tensor */
    int64_t stride; /* between neighbours' addresses, in bytes */
} initfast_axis;

/* Where values go: a box of a tensor's flat indices, laid over strided memory. */
typedef struct {
    char *data;     /* the first element's address */
    uint64_t first; /* and its flat index */
    bool byte_swapped;
    int axes;
    initfast_axis axis[INITFAST_MAX_AXES];
} initfast_destination;

/* A fill as a GPU sees it: runs of successive indices, each covered by the same number of tiles. */
typedef struct {
    initfast_plan plan;
    initfast_key key;
    uint64_t runs, run_length, tiles_per_run;
    /* A block takes a tile for every eight threads in each of its rounds. A run's tiles are counted
     * from the multiple of `grain` values before it, so that a block of many rounds never meets a
     * carry. */
    uint32_t rounds, grain;
    int run_axis;    /* axes from this one on lie within a run */
    bool contiguous; /* a run is one stretch of memory */
    bool across;     /* neighbours in memory belong to successive runs, as in a transposed matrix */
    initfast_destination to;
} initfast_gpu_job;

#ifndef __CUDACC_RTC__

/* Plans must be made in the default floating-point state (see cpu/fp_state.h). */
void initfast_plan_constant(initfast_plan *plan, initfast_format format, double value);
void initfast_plan_uniform(initfast_plan *plan, initfast_format format, double low, double high);
void initfast_plan_normal(initfast_plan *plan, initfast_format format, double loc, double scale);
void initfast_plan_truncated(initfast_plan *plan, initfast_format format, double loc, double scale,
                             double low, double high);
/* The float64 lots in (0, 1) that initfast_thin takes. They are independent of other draws. */
void initfast_plan_lots(initfast_plan *plan);

/* Appends an axis inside the earlier ones, merging it with the last where it can. */
void initfast_add_axis(initfast_destination *to, initfast_axis axis);

typedef enum { INITFAST_DONE, INITFAST_INTERRUPTED, INITFAST_NO_MEMORY } initfast_status;

/* The most threads that would speed this fill up. */
int initfast_worthwhile_threads(const initfast_plan *plan, const initfast_destination *to);

/* `interrupted` is asked ten times a second, on the calling thread only. */
initfast_status initfast_fill(const initfast_plan *plan, initfast_key key,
                              const initfast_destination *to, int threads,
                              int (*interrupted)(void));

/* Prepares the argument of a kernel from gpu/kernel.h, and returns how many blocks to launch. */
uint64_t initfast_prepare_gpu_job(initfast_gpu_job *job, const initfast_plan *plan,
                                  initfast_key key, const initfast_destination *to);

/* Zeroes each of a float32 or float64 block's values with probability zeros_left / rows_left, by
 * its lot in (0, 1), and counts both down. The values it keeps are `smallest` or more in size. */
void initfast_thin(void *values, initfast_format format, const double *lots, double *zeros_left,
                   size_t rows, size_t columns, double rows_left, double smallest);

/* Turns rows of standard normals into orthogonal rows of norm `gain`; rows <= length. */
void initfast_reflect(double *matrix, size_t rows, size_t length, double gain);

/* First touch costs more than sampling, and a huge page takes one fault in place of 512. This is
 * for fresh memory from malloc that is about to be filled without gaps. */
void initfast_prefer_huge_pages(char *start, size_t bytes);

/* How many CPUs the helper threads can run on. */
int initfast_usable_cpus(void);

/* The backends this machine can run, fastest first; NULL past the last.
 * Exported, as threadpoolctl recognizes a library by its symbols. */
__attribute__((visibility("default"))) const char *initfast_backend_name(int rank);
void initfast_use_backend(int rank);

#endif
#endif
