/* Compiles the kernels over PRIMITIVES as BACKEND. Only they may use TARGET's instructions, so
 * the library needs no per-file flags and loads on any CPU. */
#ifndef __clang__
/* The kernels are written in the order they should run; these passes would undo it. */
#pragma GCC optimize("no-tree-reassoc", "no-tree-ter", "rename-registers", "fp-contract=off")
#endif

#include <string.h>

#define PRAGMA(text) _Pragma(#text)
#define EXPANDED_PRAGMA(text) PRAGMA(text)

#if defined(TARGET) && defined(__clang__)
#include <immintrin.h>
EXPANDED_PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
EXPANDED_PRAGMA(GCC target(TARGET))
#endif

#include PRIMITIVES

#include "cpu/kernel.h"

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
