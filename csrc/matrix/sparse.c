/* Selection sampling (Knuth's Algorithm S) down every column at once, a block of rows at a time. */
#include <tgmath.h>

#include "initfast.h"

/* A branch would be mispredicted at every other value, so `lead` is -1/2 for a zero and 1/2
 * otherwise. Adding 0 makes every zero positive. */
#define DEFINE_THIN(real)                                                                          \
    static void thin_##real(real *restrict values, const double *restrict lots,                    \
                            double *restrict zeros_left, size_t rows, size_t columns,              \
                            double rows_left, real smallest) {                                     \
        for (; rows--; values += columns, lots += columns, rows_left--) {                          \
            for (size_t j = 0; j < columns; j++) {                                                 \
                double lead = copysign(0.5, lots[j] * rows_left - zeros_left[j]);                  \
                real size = fabs(values[j]) > smallest ? fabs(values[j]) : smallest;               \
                values[j] = copysign(size, values[j]) * (real)(lead + 0.5) + 0;                    \
                zeros_left[j] += lead - 0.5;                                                       \
            }                                                                                      \
        }                                                                                          \
    }
DEFINE_THIN(float)
DEFINE_THIN(double)

void initfast_thin(void *values, initfast_format format, const double *lots, double *zeros_left,
                   size_t rows, size_t columns, double rows_left, double smallest) {
    if (format == INITFAST_FLOAT64) {
        thin_double(values, lots, zeros_left, rows, columns, rows_left, smallest);
    } else {
        thin_float(values, lots, zeros_left, rows, columns, rows_left, (float)smallest);
    }
}
