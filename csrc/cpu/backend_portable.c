#define BACKEND initfast_portable
#define PRIMITIVES "stream/simd/portable.h"
#include "cpu/compile_backend.h"
