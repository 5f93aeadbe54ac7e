#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq")
#endif

#define LANES 16
#define ENCODE encode_avx512
#define ROUND round_avx512
#include "feedback.h"
#include "matrix.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
