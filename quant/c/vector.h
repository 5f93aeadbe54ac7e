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

// Adding this leaves a float with no bits for a fraction, so it rounds to the nearest even.
#define ROUNDER 0x1.8p23f

#include "instructions.h"

INLINE Floats floats(float value) { return value - (Floats){0}; }
INLINE Ints ints(int32_t value) { return value + (Ints){0}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats magnitude(Floats values) { return (Floats)((Ints)values & INT32_MAX); }
INLINE Ints signed_byte(Ints values) { return (values & 0x7f) - (values & 0x80); }
INLINE bool any(Mask mask) { return lane_bits(mask); }

// Out of range, x86 gives the least integer, where ARM would give the nearest.
INLINE Ints truncated(Floats values) {
    Ints whole = __builtin_convertvector(values, Ints);
#if !defined(__x86_64__)
    whole = pick_ints(magnitude(values) < 0x1p31f, whole, ints(INT32_MIN));
#endif
    return whole;
}

INLINE Floats pick(Mask mask, Floats yes, Floats no) {
    return (Floats)pick_ints(mask, (Ints)yes, (Ints)no);
}

INLINE Floats pick_by_bit(Ints bits, int bit, Floats yes, Floats no) {
    Ints at_top = (Ints)((Words)bits << (31 - bit));
    return pick(PICKS_BY_TOP_BIT ? at_top : at_top >> 31, yes, no);
}

INLINE Ints lane_numbers(void) {
    Ints numbers;
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE Ints gather(const int32_t *table, Ints at) {
    Ints found;
    for (int lane = 0; lane < LANES; lane++) found[lane] = table[at[lane]];
    return found;
}

INLINE Ints clamp(Ints values, int low, int high) {
    return greater_ints(lesser_ints(values, ints(high)), ints(low));
}

// Against a limit that is not negative, a float compares as its bits do. AMD's processors compare
// integers in any of four units, but floats only in the two that the multiplications keep busy.
INLINE Floats at_most(Floats values, float limit) {
    return (Floats)lesser_ints((Ints)values, (Ints)floats(limit));
}

INLINE Floats from_zero_to(float limit, Floats values) {
    return at_most((Floats)greater_ints((Ints)values, ints(0)), limit);
}

// From WRAPS on, this wraps around, as ggml's does.
#define WRAPS 0x1p22f
INLINE Ints nearest(Floats values) { return ((Ints)(values + ROUNDER) & 0x7fffff) - 0x400000; }

INLINE Floats inverse_or_zero(Floats values) { return pick(values != 0, 1 / values, floats(0)); }

INLINE Ints to_f16(Floats values) {
#if LANES == 16
    return (Ints)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif LANES == 8
    return (Ints)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
    Ints size = (Ints)magnitude(values);
    Words rebiased = (Words)size - (112 << 23) + 0xfff + (Words)(size >> 13 & 1);
    Ints subnormal = (Ints)(magnitude(values) + 0.5f) - (Ints)floats(0.5f);
    Ints bits = pick_ints(size < 113 << 23, subnormal, (Ints)(rebiased >> 13));
    bits = pick_ints(size > 0x7f800000, ints(0x7e00), lesser_ints(bits, ints(0x7c00)));
    return bits | ((Ints)values >> 16 & 0x8000);
#endif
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
