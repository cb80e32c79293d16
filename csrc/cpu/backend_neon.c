#ifdef __aarch64__
#define BACKEND initfast_neon
#define PRIMITIVES "stream/simd/neon.h"
#include "cpu/compile_backend.h"
#endif
