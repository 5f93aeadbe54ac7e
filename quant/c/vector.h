// Vectors of LANES floats, in the compiler's own types. The including file defines LANES.
//
// Each lane does the float operations of ggml's scalar code in the same order, and so gives the
// same bytes. That is why nothing here may be fused or regrouped, and why comparisons are written
// so that a NaN takes the same branch.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef Ints Mask;

INLINE Floats floats(float value) { return value - (Floats){0}; }
INLINE Ints ints(int32_t value) { return value + (Ints){0}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Ints truncated(Floats values) { return __builtin_convertvector(values, Ints); }
INLINE Floats magnitude(Floats values) { return (Floats)((Ints)values & INT32_MAX); }

// The few operations that the vector types lack, or that compilers do not find.
#if defined(__x86_64__)
#include <immintrin.h>
#endif
#if defined(__x86_64__) && LANES == 16
INLINE Ints pick_ints(Mask mask, Ints yes, Ints no) { return (yes & mask) | (no & ~mask); }
INLINE bool any(Mask mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE Floats lesser(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats greater(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints lesser_ints(Ints a, Ints b) { return (Ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE Ints greater_ints(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE Floats root(Floats values) { return _mm512_sqrt_ps(values); }
INLINE Floats look_up(const float table[static 8], Ints at) {
    return _mm512_permutexvar_ps((__m512i)at, _mm512_castps256_ps512(_mm256_loadu_ps(table)));
}
#elif defined(__x86_64__) && LANES == 8
INLINE Ints pick_ints(Mask mask, Ints yes, Ints no) {
    return (Ints)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask);
}
INLINE bool any(Mask mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Ints lesser_ints(Ints a, Ints b) { return (Ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE Ints greater_ints(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE Floats root(Floats values) { return _mm256_sqrt_ps(values); }
INLINE Floats look_up(const float table[static 8], Ints at) {
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)at);
}
#else
INLINE Ints pick_ints(Mask mask, Ints yes, Ints no) { return (yes & mask) | (no & ~mask); }
INLINE bool any(Mask mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
INLINE Floats lesser(Floats a, Floats b) { return (Floats)pick_ints(a < b, (Ints)a, (Ints)b); }
INLINE Floats greater(Floats a, Floats b) { return (Floats)pick_ints(a > b, (Ints)a, (Ints)b); }
INLINE Ints lesser_ints(Ints a, Ints b) { return pick_ints(a < b, a, b); }
INLINE Ints greater_ints(Ints a, Ints b) { return pick_ints(a > b, a, b); }
INLINE Floats root(Floats values) {
    for (int lane = 0; lane < LANES; lane++) values[lane] = __builtin_sqrtf(values[lane]);
    return values;
}
#endif

INLINE Floats pick(Mask mask, Floats yes, Floats no) {
    return (Floats)pick_ints(mask, (Ints)yes, (Ints)no);
}

INLINE Ints gather(const int32_t *table, Ints at) {
    Ints found;
    for (int lane = 0; lane < LANES; lane++) found[lane] = table[at[lane]];
    return found;
}

INLINE Ints signed_byte(Ints values) { return (values & 0x7f) - (values & 0x80); }

INLINE Ints clamp(Ints values, int low, int high) {
    return greater_ints(lesser_ints(values, ints(high)), ints(low));
}

// Adding this leaves a float with no bits for a fraction, so it rounds to the nearest even.
#define ROUNDER 0x1.8p23f

INLINE Floats rounded(Floats values) { return (values + ROUNDER) - ROUNDER; }

// Past 2^22 this wraps around, as ggml's does.
INLINE Ints nearest(Floats values) { return ((Ints)(values + ROUNDER) & 0x7fffff) - 0x400000; }

INLINE Floats inverse_or_zero(Floats values) { return pick(values != 0, 1 / values, floats(0)); }

INLINE Ints to_f16(Floats values) {
    Ints size = (Ints)magnitude(values);
    Words rebiased = (Words)size - (112 << 23) + 0xfff + (Words)(size >> 13 & 1);
    Ints subnormal = (Ints)(magnitude(values) + 0.5f) - (Ints)floats(0.5f);
    Ints bits = pick_ints(size < 113 << 23, subnormal, (Ints)(rebiased >> 13));
    bits = pick_ints(size > 0x7f800000, ints(0x7e00), lesser_ints(bits, ints(0x7c00)));
    return bits | ((Ints)values >> 16 & 0x8000);
}

INLINE Floats from_f16(Ints bits) {
    Ints size = bits & 0x7fff;
    Ints normal = (size << 13) + pick_ints(size < 0x7c00, ints(112 << 23), ints(224 << 23));
    Floats value = pick(size < 0x400, to_floats(size) * 0x1p-24f, (Floats)normal);
    return (Floats)((Words)value | (Words)(bits & 0x8000) << 16);
}

INLINE Ints to_bf16(Floats values) {
    Words bits = (Words)values;
    return (Ints)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

INLINE Floats from_bf16(Ints bits) { return (Floats)((Words)bits << 16); }
