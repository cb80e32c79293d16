/* The default floating-point environment, whatever rounding or flushing the caller has set. */
#ifndef INITFAST_ENVIRONMENT_H
#define INITFAST_ENVIRONMENT_H

#ifdef __x86_64__
/* fegetenv also saves the x87 unit, which takes longer than a small fill. */
#include <xmmintrin.h>

typedef unsigned initfast_environment;

static inline void initfast_enter_default(initfast_environment *saved) {
    *saved = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | (*saved & _MM_EXCEPT_MASK));
}

static inline void initfast_leave_default(const initfast_environment *saved) { _mm_setcsr(*saved); }
#else
#include <fenv.h>

typedef fenv_t initfast_environment;

static inline void initfast_enter_default(initfast_environment *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

static inline void initfast_leave_default(const initfast_environment *saved) { fesetenv(saved); }
#endif

#endif
