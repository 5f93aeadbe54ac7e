#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,f16c")
#endif

#define LANES 8
#define ENCODE encode_avx2
#define ROUND round_avx2
#include "feedback.h"
#include "matrix.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
