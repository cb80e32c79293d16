/* Prints each polynomial's worst error over every input, against double-precision mathematics. */
#include <stdio.h>

#define WAYS 1
#include "stream/simd/portable.h"

#include "stream/transforms.h"

static void note(double *worst, double error) {
    if (!(fabs(error) <= *worst)) *worst = isnan(error) ? INFINITY : fabs(error);
}

int main(void) {
    double sine_error = 0, cosine_error = 0;
    for (vu cell = 0; cell < 1 << 19; cell++) {
        vf cosine, sine;
        direction(&cosine, &sine, &cell);
        double angle = acos(0) * ((2 * cell + 1) / 0x1p19 - 1);
        note(&sine_error, sine * 0x1p23 - sin(angle));
        note(&cosine_error, cosine * 0x1p23 - cos(angle));
    }

    double large = 0, middle = 0, small = 0, value = 0, least = INFINITY, most = 0;
    for (vu word = 0; word < 1 << 29; word += 2) {
        vf scaled;
        signed_radius(&scaled, &word);
        double radius = scaled * 0x1p-23, exact = sqrt(-2 * log(1 - (word + 1) / 0x1p29));
        note(exact > 1 ? &large : exact > 0.01 ? &middle : &small, radius - exact);
        if (exact > 0.01) note(&value, fabs(radius - exact) + radius * (sine_error + 0x1p-24));
        least = radius < least ? radius : least;
        most = radius > most ? radius : most;
    }

    /* Below 2^-14 both functions are a constant times their input. */
    double quantile = 0, log_ratio = 0;
    initfast_plan whole = {.mass = 1};
    for (vu bits = as_bits(0x1p-14f); as_float(bits) < 0.9905f; bits++) {
        vf x = as_float(bits), z = x, ratio;
        truncate_centre(&z, &whole);
        note(&quantile, (erf(z / sqrt(2)) - x) * sqrt(acos(0)) * exp(0.5 * z * z));
        horner(&ratio, &x, 1, LOG_RATIO, TERMS(LOG_RATIO));
        if (x <= 0.5f) note(&log_ratio, ratio * (double)x / (-2 * log1p(-x)) - 1);
    }
    printf("sine %g cosine %g large_radius %g middle_radius %g small_radius %g value %g "
           "least_radius %g most_radius %g quantile %g log_ratio %g\n",
           sine_error, cosine_error, large, middle, small, value, least, most, quantile, log_ratio);
}
