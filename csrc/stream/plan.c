/* Parameter set-up. It is part of the stream, so it uses only operations that IEEE 754 rounds
 * correctly: no exp, log or erf, whose last bits differ between C libraries. */
#include <float.h>
#include <math.h>

#include "stream/polynomials.h"
#include "stream/tile.h"

static const double NORMAL_REACH = 6.35; /* beyond the largest radius */
static const double CENTRE_REACH = 2.59;
static const double MEDIAN_DEPTH = 0x1.2d6abe44afc43p+0; /* sqrt(2 ln 2) */

static const struct {
    int mantissa_bits, least_exponent;
    double largest;
} FORMATS[] = {
    [INITFAST_FLOAT64] = {52, -1022, DBL_MAX}, [INITFAST_FLOAT32] = {23, -126, FLT_MAX},
    [INITFAST_FLOAT16] = {10, -14, 65504},     [INITFAST_BFLOAT16] = {7, -126, 0x1.fep127},
    [INITFAST_FLOAT8_E4M3FN] = {3, -6, 448},   [INITFAST_FLOAT8_E5M2] = {2, -14, 57344},
};

/* The format's least finite value above `bound`, or at it for 8-bit formats. A zero is negative,
 * so that every instruction set's maximum treats both zeros as inside. */
static double least_above(double bound, initfast_format format) {
    if (FORMAT_SIZE(format) > 1) bound = nextafter(bound, INFINITY);
    if (bound <= -FORMATS[format].largest) return -FORMATS[format].largest;
    if (bound > FORMATS[format].largest) return INFINITY;
    if (bound == 0) return -0.0;
    int exponent = ilogb(bound);
    if (exponent < FORMATS[format].least_exponent) exponent = FORMATS[format].least_exponent;
    double spacing = ldexp(1, exponent - FORMATS[format].mantissa_bits);
    double least = ceil(bound / spacing) * spacing;
    return least == 0 ? -0.0 : least;
}

static void set_affine(initfast_plan *plan, double loc, double scale) {
    plan->loc64 = loc;
    plan->scale64 = scale;
    plan->loc = (float)loc;
    plan->scale = (float)scale;
}

/* Returns false, leaving the plan a constant, if the format has no value inside the bounds. */
static bool set_bounds(initfast_plan *plan, double low, double high) {
    double least = least_above(low, plan->format), most = -least_above(-high, plan->format);
    if (least > most) {
        initfast_plan_constant(plan, plan->format, low == high ? low : low / 2 + high / 2);
        return false;
    }
    plan->least64 = least;
    plan->most64 = most;
    plan->least = (float)least;
    plan->most = (float)most;
    plan->clamps = true;
    return true;
}

static void skip_idle_clamp(initfast_plan *plan, float reach, double reach64) {
    if (plan->format == INITFAST_FLOAT64) {
        plan->clamps = !(-reach64 * plan->scale64 + plan->loc64 >= plan->least64 &&
                         reach64 * plan->scale64 + plan->loc64 <= plan->most64);
    } else {
        plan->clamps = !(fmaf(-reach, plan->scale, plan->loc) >= plan->least &&
                         fmaf(reach, plan->scale, plan->loc) <= plan->most);
    }
}

void initfast_plan_constant(initfast_plan *plan, initfast_format format, double value) {
    *plan = (initfast_plan){.kind = INITFAST_CONSTANT, .format = format};
    if (FORMAT_SIZE(format) == 1) {
        value = copysign(fmin(fabs(value), FORMATS[format].largest), value);
    }
    set_affine(plan, value, 0);
}

void initfast_plan_uniform(initfast_plan *plan, initfast_format format, double low, double high) {
    *plan = (initfast_plan){.kind = INITFAST_UNIFORM, .format = format, .use = USE_UNIFORM};
    if (!set_bounds(plan, low, high)) return;
    set_affine(plan, low / 2 + high / 2, high / 2 - low / 2);
    skip_idle_clamp(plan, 1 - 0x1p-24f, 1 - 0x1p-48);
    /* Both products are exact, so the one rounding sees the same number. */
    if (format != INITFAST_FLOAT64 && plan->loc == 0 && plan->scale >= 0x1p-95f) {
        plan->kind = INITFAST_UNIFORM_FOLDED;
        plan->loc = plan->scale * 0x1p-24f;
        plan->scale *= 0x1p-31f;
    }
}

void initfast_plan_lots(initfast_plan *plan) {
    initfast_plan_uniform(plan, INITFAST_FLOAT64, 0, 1);
    plan->use = USE_SPARSE;
}

static void plan_bounded_normal(initfast_plan *plan, double loc, double scale) {
    plan->kind = INITFAST_NORMAL;
    plan->use = USE_NORMAL;
    set_affine(plan, loc, scale);
    if (plan->clamps) skip_idle_clamp(plan, (float)NORMAL_REACH, NORMAL_REACH);
}

void initfast_plan_normal(initfast_plan *plan, initfast_format format, double loc, double scale) {
    initfast_plan_constant(plan, format, loc);
    if (scale == 0) return;
    if (FORMAT_SIZE(format) == 1) set_bounds(plan, -INFINITY, INFINITY);
    plan_bounded_normal(plan, loc, scale);
}

/* A point z >= 0 is named by its depth w, at which the upper tail is exp(-w^2 / 2).
 * Between `depth` and any other w, dz/dw averages 1 + t slope(t - 1), with t = 8 / (w + 3). */
static void chord_slope(double slope[INITFAST_SLOPE_TERMS], double depth) {
    double t = 8 / (depth + 3), quotient = 0;
    for (int k = INITFAST_SLOPE_TERMS - 1; k >= 0; k--) {
        quotient = quotient * (t - 1) + TAIL[k];
        slope[k] = quotient * (-t / 8);
    }
}

/* How much deeper the point `distance` beyond the one at `depth` is. */
static double deepen(double depth, double distance) {
    double slope[INITFAST_SLOPE_TERMS], step = distance;
    chord_slope(slope, depth);
    for (int iteration = 0; iteration < 12; iteration++) {
        double t = 8 / (depth + step + 3), sum = 0;
        for (int k = INITFAST_SLOPE_TERMS - 1; k >= 0; k--) sum = sum * (t - 1) + slope[k];
        step = distance / (1 + t * sum);
    }
    return step;
}

typedef struct {
    double within, beyond; /* they add to 1, and each is accurate when small */
} tail_split;

/* How the point `distance` further on divides the tail that starts at `depth`. */
static tail_split split_tail(double depth, double distance) {
    double step = deepen(depth, fmin(distance, 64));
    double decay = step * (depth + step / 2);
    if (decay > 50) return (tail_split){1, 0};
    double x = decay / 1024, within = 0;
    for (int k = 8; k > 0; k--) within = x / k * (1 - within);
    tail_split split = {within, 1 - within};
    for (int doubling = 0; doubling < 10; doubling++) {
        split = (tail_split){split.within * (2 - split.within), split.beyond * split.beyond};
    }
    return split;
}

static void plan_tail(initfast_plan *plan, double anchor, double scale, double depth,
                      tail_split lower, tail_split upper) {
    double slope[INITFAST_SLOPE_TERMS];
    chord_slope(slope, depth);
    for (int k = 0; k < INITFAST_SLOPE_TERMS; k++) plan->slope[k] = (float)slope[k];
    plan->kind = INITFAST_TRUNCATED_TAIL;
    plan->origin = (float)-lower.within;
    plan->mass = (float)(lower.within + upper.within);
    plan->below = (float)lower.beyond;
    plan->above = (float)upper.beyond;
    plan->depth = (float)depth;
    plan->curvature = (float)(1 / (depth * depth));
    set_affine(plan, anchor, scale / depth);
}

void initfast_plan_truncated(initfast_plan *plan, initfast_format format, double loc, double scale,
                             double low, double high) {
    *plan = (initfast_plan){.format = format, .use = USE_TRUNCATED};
    if (scale == 0) {
        initfast_plan_constant(plan, format, fmin(fmax(loc, low), high));
        return;
    }
    if (!set_bounds(plan, low, high)) return;
    double a = (low - loc) / scale, b = (high - loc) / scale, width = (high - low) / scale;
    if (width * fmax(-a, b) < 0x1p-26) { /* the density is flat to float32's precision */
        initfast_plan_uniform(plan, format, low, high);
        plan->use = USE_TRUNCATED;
    } else if (a <= -NORMAL_REACH && b >= NORMAL_REACH) {
        plan_bounded_normal(plan, loc, scale);
    } else if (a <= 0 && b >= 0) {
        tail_split lower = split_tail(MEDIAN_DEPTH, -a), upper = split_tail(MEDIAN_DEPTH, b);
        if (fmax(-a, b) > CENTRE_REACH) {
            plan_tail(plan, loc, scale, MEDIAN_DEPTH, lower, upper);
            return;
        }
        plan->kind = INITFAST_TRUNCATED_CENTRE;
        plan->origin = (float)((upper.within - lower.within) / 2);
        plan->mass = (float)((upper.within + lower.within) / 2);
        set_affine(plan, loc, scale);
    } else {
        double depth = MEDIAN_DEPTH + deepen(MEDIAN_DEPTH, fmin(fmax(a, -b), 0x1p120));
        plan_tail(plan, a > 0 ? low : high, a > 0 ? scale : -scale, depth, (tail_split){0, 1},
                  split_tail(depth, width));
    }
}
