/* The C library's interface: plan a distribution, describe a destination, fill it.
 * Callers validate their arguments; nothing here reports bad ones. */
#ifndef INITFAST_H
#define INITFAST_H

#include "gpu_job.h"

/* Plans must be made in the default floating-point environment (see environment.h). */
void initfast_plan_constant(initfast_plan *plan, initfast_format format, double value);
void initfast_plan_uniform(initfast_plan *plan, initfast_format format, double low, double high);
void initfast_plan_normal(initfast_plan *plan, initfast_format format, double loc, double scale);
void initfast_plan_truncated(initfast_plan *plan, initfast_format format, double loc, double scale,
                             double low, double high);

/* Appends an axis inside the earlier ones, merging it with the last where it can. */
void initfast_add_axis(initfast_destination *to, initfast_axis axis);

typedef enum { INITFAST_DONE, INITFAST_INTERRUPTED, INITFAST_NO_MEMORY } initfast_status;

/* The most threads that would speed this fill up. */
int initfast_worthwhile_threads(const initfast_plan *plan, const initfast_destination *to);

/* `interrupted` is asked ten times a second, on the calling thread only. */
initfast_status initfast_fill(const initfast_plan *plan, initfast_key key,
                              const initfast_destination *to, int threads,
                              int (*interrupted)(void));

/* Prepares the argument of a kernel from gpu_kernel.h, and returns how many blocks to launch. */
uint64_t initfast_prepare_gpu_job(initfast_gpu_job *job, const initfast_plan *plan,
                                  initfast_key key, const initfast_destination *to);

/* Zeroes each of a float32 or float64 block's values with probability zeros_left / rows_left, by
 * its lot in (0, 1), and counts both down. The values it keeps are `smallest` or more in size. */
void initfast_thin(void *values, initfast_format format, const double *lots, double *zeros_left,
                   size_t rows, size_t columns, double rows_left, double smallest);

/* Turns rows of standard normals into orthogonal rows of norm `gain`; rows <= length. */
void initfast_reflect(double *matrix, size_t rows, size_t length, double gain);

/* The backends this machine can run, fastest first; NULL past the last.
 * Exported, as threadpoolctl recognizes a library by its symbols. */
__attribute__((visibility("default"))) const char *initfast_backend_name(int rank);
void initfast_use_backend(int rank);

#endif
