#ifdef __x86_64__
#define TARGET "avx2,fma,f16c"
#define BACKEND initfast_avx2
#define PRIMITIVES "stream/simd/avx2.h"
#include "cpu/compile_backend.h"
#endif
