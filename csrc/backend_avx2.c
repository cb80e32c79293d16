#ifdef __x86_64__
#define TARGET "avx2,fma,f16c"
#define BACKEND initfast_avx2
#define PRIMITIVES "simd/avx2.h"
#include "compile_backend.h"
#endif
