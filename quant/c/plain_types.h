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
    if (bits == 5) {
        put_in_order(bytes, codes, 32, 1, 4);
        put_bits(bytes + 4, codes, 16, 4, 0);
    } else {  // with no fifth bit to mask
        for (int i = 0; i < 16; i++) bytes[i] = codes[i] | (Ints)((Words)codes[i + 16] << 4);
    }
}

INLINE void weigh_block(const Block *block, int b, Floats *weight) {
    const Block own = {block->x + 32 * b, block->importance + 32 * b};
    weigh_by_importance(&own, 32, block->row_variance, weight);
}

// Without an imatrix there is so little to do that a block would mostly wait for its divisions.
// So these types take several blocks at once, and choose all the scales before any codes. Each way
// of choosing codes packs its own, which lets them stay in registers.

INLINE void encode_with_scale(const Block *block, int bits) {
    const int half = 1 << (bits - 1), top = 2 * half - 1, size = 2 + 4 * bits;
    Symmetric fits[8];
    for (int b = 0; b < block->count; b++) {
        const Floats *x = block->x + 32 * b;
        if (block->importance) {
            Floats weight[32];
            weigh_block(block, b, weight);
            fits[b] = fit_symmetric(x, weight, 32, half);
        } else {
            fits[b].scale = extreme(x, 32) / (float)-half;
            fits[b].inverse = inverse_or_zero(fits[b].scale);
        }
    }
    for (int b = 0; b < block->count; b++) {
        const Floats *x = block->x + 32 * b, inverse = fits[b].inverse;
        Ints codes[32], *bytes = block->bytes + size * b;
        put_f16(bytes, fits[b].scale);
        if (block->importance) {
            for (int i = 0; i < 32; i++) codes[i] = symmetric_code(fits[b], x[i], half);
            put_codes(bytes + 2, codes, bits);
        } else {
#pragma GCC unroll 32
            for (int i = 0; i < 32; i++)
                codes[i] = lesser_ints(truncated(x[i] * inverse + (half + 0.5f)), ints(top));
            put_codes(bytes + 2, codes, bits);
        }
    }
}

INLINE void encode_with_offset(const Block *block, int bits) {
    const int top = (1 << bits) - 1, size = 4 + 4 * bits;
    const AffineSearch search = search_under_imatrix(32, top);
    Affine fits[8];
    for (int b = 0; b < block->count; b++) {
        const Floats *x = block->x + 32 * b;
        if (block->importance) {
            Floats weight[32];
            weigh_block(block, b, weight);
            fit_affine(search, 1, x, weight, &fits[b]);
        } else {
            Floats low = x[0], high = x[0];
#pragma GCC unroll 32
            for (int i = 1; i < 32; i++) low = lesser(x[i], low), high = greater(x[i], high);
            fits[b].scale = (high - low) / (float)top, fits[b].offset = -low;
            fits[b].inverse = inverse_or_zero(fits[b].scale);
        }
    }
    for (int b = 0; b < block->count; b++) {
        const Floats *x = block->x + 32 * b, inverse = fits[b].inverse, low = -fits[b].offset;
        Ints codes[32], *bytes = block->bytes + size * b;
        put_f16(bytes, fits[b].scale);
        put_f16(bytes + 2, low);
        if (block->importance) {
            for (int i = 0; i < 32; i++) codes[i] = affine_code(search, &fits[b], x[i]);
            put_codes(bytes + 4, codes, bits);
        } else {
#pragma GCC unroll 32
            for (int i = 0; i < 32; i++) codes[i] = truncated((x[i] - low) * inverse + 0.5f);
            put_codes(bytes + 4, codes, bits);
        }
    }
}

static void encode_q4_0(const Block *block) { encode_with_scale(block, 4); }
static void encode_q5_0(const Block *block) { encode_with_scale(block, 5); }
static void encode_q4_1(const Block *block) { encode_with_offset(block, 4); }
static void encode_q5_1(const Block *block) { encode_with_offset(block, 5); }
