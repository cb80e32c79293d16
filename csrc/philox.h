/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on LANES counters at once. */
#ifndef INITFAST_PHILOX_H
#define INITFAST_PHILOX_H

/* Unrolled, so that arrays stay in registers and independent chains interleave. */
#ifdef __CUDACC__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#else
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#endif

enum { PHILOX_ROUNDS = 10 };

/* Replaces `blocks` counters with their outputs. Only the first word may vary between lanes. */
INLINE void philox(vu x[][4], int blocks, uint32_t key0, uint32_t key1) {
    EACH(round, PHILOX_ROUNDS) {
        EACH(b, blocks) {
            vu high0, low0, high2, low2;
            multiply_wide(x[b][0], 0xD2511F53, round == PHILOX_ROUNDS - 1, &high0, &low0);
            multiply_wide(x[b][2], 0xCD9E8D57, round == PHILOX_ROUNDS - 1, &high2, &low2);
            x[b][0] = high2 ^ (x[b][1] ^ key0);
            x[b][2] = high0 ^ (x[b][3] ^ key1);
            x[b][1] = low2;
            x[b][3] = low0;
        }
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
}

/* The twelve words of LANES tile columns, numbered from the tensor's start. A column's three
 * counters differ only in their second word, so they share products in the first three rounds. */
INLINE void column_words(vu words[3][4], initfast_key key, uint32_t use, uint32_t column_high,
                         uint32_t column_low) {
    EACH(b, 3) {
        words[b][0] = lane_numbers() + column_low;
        words[b][1] = splat_word(use << 28 | (uint32_t)b << 26 | column_high);
        words[b][2] = splat_word(key.word[2]);
        words[b][3] = splat_word(key.word[3]);
    }
    philox(words, 3, key.word[0], key.word[1]);
}

#endif
