/* float32 to the narrow formats: to nearest, ties to even, subnormals included. */
#ifndef INITFAST_ROUNDING_H
#define INITFAST_ROUNDING_H

/* The result is the word's upper half. */
INLINE vu round_to_bfloat16(vf x) { return as_bits(x) + 0x7FFF + (as_bits(x) >> 16 & 1); }

/* The result is the word's lowest bits, for an x that does not overflow. Adding a power of two
 * whose last place is the format's makes the adder round, and leaves the mantissa at the bottom. */
INLINE vu round_to_small_float(vf x, int exponent_bits, int mantissa_bits) {
    int width = exponent_bits + mantissa_bits, dropped = 23 - mantissa_bits;
    uint32_t least_exponent = 129 - (1u << (exponent_bits - 1)), sign = 1u << width;
    uint32_t rebias = -((least_exponent + dropped) << mantissa_bits) & (2 * sign - 1);

    vf binade =
        larger(as_float(splat_word(least_exponent << 23)), as_float(as_bits(x) & 0x7F800000));
    vu addend = as_bits(binade) + ((uint32_t)dropped << 23);
    vu mantissa = as_bits(as_float(as_bits(x) & 0x7FFFFFFF) + as_float(addend + rebias));
    return (mantissa + (addend >> dropped)) | (as_bits(x) >> (31 - width) & sign);
}

#endif
