#define BACKEND initfast_portable
#define PRIMITIVES "simd/portable.h"
#include "compile_backend.h"
