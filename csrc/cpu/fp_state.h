/* The default floating-point state, whatever rounding or flushing the caller has set. */
#ifndef INITFAST_FP_STATE_H
#define INITFAST_FP_STATE_H

#ifdef __x86_64__
/* fegetenv also saves the x87 unit, which takes longer than a small fill. */
#include <xmmintrin.h>

typedef unsigned initfast_fp_state;

static inline void initfast_enter_default_fp(initfast_fp_state *saved) {
    *saved = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | (*saved & _MM_EXCEPT_MASK));
}

static inline void initfast_restore_fp(const initfast_fp_state *saved) { _mm_setcsr(*saved); }
#else
#include <fenv.h>

typedef fenv_t initfast_fp_state;

static inline void initfast_enter_default_fp(initfast_fp_state *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

static inline void initfast_restore_fp(const initfast_fp_state *saved) { fesetenv(saved); }
#endif

#endif
