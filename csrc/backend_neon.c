#ifdef __aarch64__
#define BACKEND initfast_neon
#define PRIMITIVES "simd/neon.h"
#include "compile_backend.h"
#endif
