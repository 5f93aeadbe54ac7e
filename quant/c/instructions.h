// For vector.h: the few operations that the vector types lack, or that compilers do not find.
//
//   lane_bits        a bit for each lane of a mask
//   rounded          to the nearest even, for values below WRAPS
//   look_up          by an index's low three bits, and look_up_in_four by its low two
//   zip_low, _high   words from a and b in turn, within each quarter: see transpose.h
//   load_quarters    a quarter from each of rows[0], rows[4] and so on
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#define TO_NEAREST (_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#endif

enum { PICKS_BY_TOP_BIT = LANES == 8 };  // so that a mask's other bits do not matter

#if LANES == 16

INLINE Ints pick_ints(Mask mask, Ints yes, Ints no) { return (yes & mask) | (no & ~mask); }
INLINE unsigned lane_bits(Mask mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE Floats lesser(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats greater(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints lesser_ints(Ints a, Ints b) { return (Ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE Ints greater_ints(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE Floats root(Floats values) { return _mm512_sqrt_ps(values); }
INLINE Floats rounded(Floats values) { return _mm512_roundscale_ps(values, TO_NEAREST); }
INLINE Floats look_up(const float table[static 8], Ints at) {
    return _mm512_permutexvar_ps((__m512i)at, _mm512_broadcast_f32x8(_mm256_loadu_ps(table)));
}
INLINE Floats look_up_in_four(const float table[static 4], Ints at) {
    return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(table)), (__m512i)at);
}
INLINE Words zip_low(Words a, Words b) { return (Words)_mm512_unpacklo_ps((__m512)a, (__m512)b); }
INLINE Words zip_high(Words a, Words b) { return (Words)_mm512_unpackhi_ps((__m512)a, (__m512)b); }
INLINE Words load_quarters(const void *const *rows, size_t at) {
    __m256i low = _mm256_loadu2_m128i(rows[4] + at, rows[0] + at);
    __m256i high = _mm256_loadu2_m128i(rows[12] + at, rows[8] + at);
    return (Words)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

#elif LANES == 8

INLINE Ints pick_ints(Mask mask, Ints yes, Ints no) {
    return (Ints)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask);
}
INLINE unsigned lane_bits(Mask mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Ints lesser_ints(Ints a, Ints b) { return (Ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE Ints greater_ints(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE Floats root(Floats values) { return _mm256_sqrt_ps(values); }
INLINE Floats rounded(Floats values) { return _mm256_round_ps(values, TO_NEAREST); }
INLINE Floats look_up(const float table[static 8], Ints at) {
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)at);
}
INLINE Floats look_up_in_four(const float table[static 4], Ints at) {
    return _mm256_permutevar_ps(_mm256_loadu2_m128(table, table), (__m256i)at);
}
INLINE Words zip_low(Words a, Words b) { return (Words)_mm256_unpacklo_ps((__m256)a, (__m256)b); }
INLINE Words zip_high(Words a, Words b) { return (Words)_mm256_unpackhi_ps((__m256)a, (__m256)b); }
INLINE Words load_quarters(const void *const *rows, size_t at) {
    return (Words)_mm256_loadu2_m128i(rows[4] + at, rows[0] + at);
}

#else  // SSE2 and NEON, in plain C. They have no look-up.

INLINE Ints pick_ints(Mask mask, Ints yes, Ints no) { return (yes & mask) | (no & ~mask); }
INLINE unsigned lane_bits(Mask mask) {
    mask &= (Ints){1, 2, 4, 8};
    return mask[0] + mask[1] + mask[2] + mask[3];
}
INLINE Floats lesser(Floats a, Floats b) { return (Floats)pick_ints(a < b, (Ints)a, (Ints)b); }
INLINE Floats greater(Floats a, Floats b) { return (Floats)pick_ints(a > b, (Ints)a, (Ints)b); }
INLINE Ints lesser_ints(Ints a, Ints b) { return pick_ints(a < b, a, b); }
INLINE Ints greater_ints(Ints a, Ints b) { return pick_ints(a > b, a, b); }
INLINE Floats root(Floats values) {
    for (int lane = 0; lane < LANES; lane++) values[lane] = __builtin_sqrtf(values[lane]);
    return values;
}
INLINE Floats rounded(Floats values) { return (values + ROUNDER) - ROUNDER; }
INLINE Words zip_low(Words a, Words b) { return (Words){a[0], b[0], a[1], b[1]}; }
INLINE Words zip_high(Words a, Words b) { return (Words){a[2], b[2], a[3], b[3]}; }
INLINE Words load_quarters(const void *const *rows, size_t at) {
    Words words;
    memcpy(&words, rows[0] + at, sizeof words);
    return words;
}

#endif
