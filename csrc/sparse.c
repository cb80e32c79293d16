/* Selection sampling (Knuth's Algorithm S) down every column at once, a block of rows at a time. */
#include <math.h>

#include "initfast.h"

#define DEFINE_THIN(type)                                                                          \
    static void thin_##type(type *restrict values, const double *restrict lots,                    \
                            double *restrict zeros_left, size_t columns, double rows_left,         \
                            type smallest) {                                                       \
        for (size_t j = 0; j < columns; j++) {                                                     \
            type kept = lots[j] * rows_left < zeros_left[j] ? 0 : 1;                               \
            type size = values[j] < 0 ? -values[j] : values[j];                                    \
            type lifted = size >= smallest ? values[j] : values[j] < 0 ? -smallest : smallest;     \
            zeros_left[j] -= 1 - kept;                                                             \
            values[j] = lifted * kept + 0; /* the sum makes every zero positive */                 \
        }                                                                                          \
    }
DEFINE_THIN(float)
DEFINE_THIN(double)

void initfast_thin(void *values, initfast_format format, const double *lots, double *zeros_left,
                   size_t rows, size_t columns, double rows_left, double smallest) {
    for (size_t i = 0; i < rows; i++, lots += columns, rows_left--) {
        if (format == FLOAT64) {
            thin_double((double *)values + i * columns, lots, zeros_left, columns, rows_left,
                        smallest);
        } else {
            thin_float((float *)values + i * columns, lots, zeros_left, columns, rows_left,
                       (float)smallest);
        }
    }
}
