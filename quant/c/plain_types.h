// Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0: 32 weights with one scale, and for Q4_1 and Q5_1 an offset.
#pragma once

#include "affine.h"
#include "block.h"
#include "symmetric.h"

static void encode_q8_0(const Block *block) {
    Floats scale = largest_magnitude(block->x, 32) / 127, inverse = inverse_or_zero(scale);
    put_f16(block->bytes, scale);
    for (int i = 0; i < 32; i++) {  // a half rounds away from zero
        Floats scaled = block->x[i] * inverse;
        Ints almost_half = (Ints)floats(0x1.fffffep-2f) | ((Ints)scaled & INT32_MIN);
        block->bytes[2 + i] = truncated(scaled + (Floats)almost_half);
    }
}

INLINE void put_codes(Ints *bytes, const Ints *codes, int bits) {
    if (bits == 5) put_in_order(bytes, codes, 32, 1, 4);
    put_bits(bytes + (bits == 5 ? 4 : 0), codes, 16, 4, 0);
}

INLINE void encode_with_scale(const Block *block, int bits) {
    const int half = 1 << (bits - 1);
    const Floats *x = block->x;
    Ints codes[32];
    if (block->importance) {
        Floats weight[32];
        weigh_by_importance(block, 32, block->row_variance, weight);
        Symmetric fit = fit_symmetric(x, weight, 32, half);
        put_f16(block->bytes, fit.scale);
        for (int i = 0; i < 32; i++) codes[i] = symmetric_code(fit, x[i], half);
    } else {
        Floats scale = extreme(x, 32) / (float)-half, inverse = inverse_or_zero(scale);
        put_f16(block->bytes, scale);
#pragma GCC unroll 32
        for (int i = 0; i < 32; i++)
            codes[i] = lesser_ints(truncated(x[i] * inverse + (half + 0.5f)), ints(2 * half - 1));
    }
    put_codes(block->bytes + 2, codes, bits);
}

INLINE void encode_with_offset(const Block *block, int bits) {
    const int top = (1 << bits) - 1;
    const Floats *x = block->x;
    Ints codes[32];
    if (block->importance) {
        const AffineSearch search = search_under_imatrix(32, top);
        Floats weight[32];
        Affine fit;
        weigh_by_importance(block, 32, block->row_variance, weight);
        fit_affine(search, 1, x, weight, &fit);
        put_f16(block->bytes, fit.scale);
        put_f16(block->bytes + 2, -fit.offset);
        for (int i = 0; i < 32; i++) codes[i] = affine_code(search, &fit, x[i]);
    } else {
        Floats low = x[0], high = x[0];
#pragma GCC unroll 32
        for (int i = 1; i < 32; i++) low = lesser(x[i], low), high = greater(x[i], high);
        Floats scale = (high - low) / (float)top, inverse = inverse_or_zero(scale);
        put_f16(block->bytes, scale);
        put_f16(block->bytes + 2, low);
#pragma GCC unroll 32
        for (int i = 0; i < 32; i++) codes[i] = truncated((x[i] - low) * inverse + 0.5f);
    }
    put_codes(block->bytes + 4, codes, bits);
}

static void encode_q4_0(const Block *block) { encode_with_scale(block, 4); }
static void encode_q5_0(const Block *block) { encode_with_scale(block, 5); }
static void encode_q4_1(const Block *block) { encode_with_offset(block, 4); }
static void encode_q5_1(const Block *block) { encode_with_offset(block, 5); }
