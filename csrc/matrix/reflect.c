/* Householder reflections one at a time, for matrices too small to repay a call to BLAS. */
#include <math.h>
#include <string.h>

#include "initfast.h"

static double dot(const double *a, const double *b, size_t length) {
    double sum[8] = {0};
    size_t i = 0;
    for (; i + 8 <= length; i += 8) {
        for (int k = 0; k < 8; k++) sum[k] += a[i + k] * b[i + k];
    }
    for (; i < length; i++) sum[0] += a[i] * b[i];
    return (sum[0] + sum[2]) + (sum[4] + sum[6]) + ((sum[1] + sum[3]) + (sum[5] + sum[7]));
}

void initfast_reflect(double *matrix, size_t rows, size_t length, double gain) {
    for (size_t k = rows; k--;) {
        double *restrict v = matrix + k * length + k;
        size_t n = length - k;
        double norm = copysign(sqrt(dot(v, v, n)), v[0]), first = v[0];
        v[0] += norm;
        for (size_t later = k + 1; later < rows; later++) {
            double *restrict row = matrix + later * length + k;
            double along = dot(row, v, n) / (norm * v[0]);
            for (size_t i = 0; i < n; i++) row[i] -= along * v[i];
        }
        /* Reflecting the k-th axis, with the sign that makes it Haar, gives the drawn direction. */
        v[0] = first;
        double scale = gain / fabs(norm);
        for (size_t i = 0; i < n; i++) v[i] *= scale;
        memset(v - k, 0, k * sizeof *v);
    }
}
