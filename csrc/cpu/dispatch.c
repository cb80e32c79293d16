/* Chooses the instruction set at run time. */
#include "cpu/backend.h"
#include "initfast.h"

#ifdef __x86_64__
/* These ask the operating system as well as the CPU. Every CPU with AVX2 has F16C. */
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

static bool always(void) { return true; }

static const struct entry {
    const char *name;
    bool (*runs_here)(void);
    const backend *code;
} BACKENDS[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, &initfast_avx512},
    {"avx2", has_avx2, &initfast_avx2},
#endif
#ifdef __aarch64__
    {"neon", always, &initfast_neon},
#endif
    {"portable", always, &initfast_portable},
};

static const backend *_Atomic current = &initfast_portable;

static const struct entry *ranked(int rank) {
    for (size_t i = 0; i < sizeof BACKENDS / sizeof *BACKENDS; i++) {
        if (BACKENDS[i].runs_here() && rank-- == 0) return &BACKENDS[i];
    }
    return NULL;
}

const char *initfast_backend_name(int rank) { return ranked(rank) ? ranked(rank)->name : NULL; }
void initfast_use_backend(int rank) { current = ranked(rank)->code; }
const backend *initfast_current_backend(void) { return current; }
