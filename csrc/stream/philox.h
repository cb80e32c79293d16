/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on LANES counters at once. */
#ifndef INITFAST_PHILOX_H
#define INITFAST_PHILOX_H

/* Unrolled, so that arrays stay in registers and independent chains interleave. */
#ifdef __CUDACC__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define ROLLED _Pragma("unroll 1")
#elif defined(__clang__)
/* Given a count, clang unrolls before inlining, and leaves remainder loops. */
#define EACH(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#define ROLLED _Pragma("nounroll")
#else
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#define ROLLED _Pragma("GCC unroll 1")
#endif

enum { PHILOX_ROUNDS = 10 };

/* One round on `blocks` counters. Only their first words may start out different between lanes. */
INLINE void philox_round(vu x[][4], int blocks, int round, uint32_t key0, uint32_t key1) {
    EACH(b, blocks) {
        vu high0, low0, high2, low2;
        multiply_wide(x[b][0], 0xD2511F53, round == PHILOX_ROUNDS - 1, &high0, &low0);
        multiply_wide(x[b][2], 0xCD9E8D57, round == PHILOX_ROUNDS - 1, &high2, &low2);
        x[b][0] = high2 ^ (x[b][1] ^ (key0 + round * 0x9E3779B9u));
        x[b][2] = high0 ^ (x[b][3] ^ (key1 + round * 0xBB67AE85u));
        x[b][1] = low2;
        x[b][3] = low0;
    }
}

#endif
