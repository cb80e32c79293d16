#ifdef __x86_64__
#define TARGET "avx512f,avx512bw,avx512dq,avx512vl"
#define BACKEND initfast_avx512
#define PRIMITIVES "stream/simd/avx512.h"
#include "cpu/compile_backend.h"
#endif
