// One block of each type: its weights in, its bytes out. Each lane is another row's block.
#pragma once

#include "search.h"

typedef struct {
    const Floats *x;
    const float *importance;  // of this block's columns, or NULL
    Floats row_variance;      // only under an imatrix, and only for Q5_0 and Q5_1
    Ints *bytes;              // of which the low eight bits count
} Block;

// Returns the value that a reader will see.
INLINE Floats put_f16(Ints *bytes, Floats value) {
    bytes[0] = to_f16(value), bytes[1] = bytes[0] >> 8;
    return from_f16(bytes[0]);
}

// Byte i of `run` takes `bits` bits, from bit `shift`, of codes i, i + run, i + 2 * run and so on.
INLINE void put_bits(Ints *bytes, const Ints *codes, int run, int bits, int shift) {
    for (int i = 0; i < run; i++) {
        Ints byte = {0};
        for (int part = 0; part < 8 / bits; part++)
            byte |= (codes[i + part * run] >> shift & ((1 << bits) - 1)) << part * bits;
        bytes[i] = byte;
    }
}

INLINE void weigh_by_importance(const Block *block, int count, Floats variance, Floats *weight) {
    for (int i = 0; i < count; i++)
        weight[i] = block->importance[i] * root(variance + block->x[i] * block->x[i]);
}

INLINE AffineSearch search_under_imatrix(int count, int top) {
    return (AffineSearch){count, top, -0.9f, 0.05f, 37, .saturates = true};
}

// 32 weights

static void encode_q8_0(const Block *block) {
    Floats peak = {0};
    for (int i = 0; i < 32; i++) peak = greater(peak, magnitude(block->x[i]));
    Floats scale = peak / 127, inverse = inverse_or_zero(scale);
    put_f16(block->bytes, scale);
    for (int i = 0; i < 32; i++) {  // a half rounds away from zero
        Floats scaled = block->x[i] * inverse;
        Ints almost_half = (Ints)floats(0x1.fffffep-2f) | ((Ints)scaled & INT32_MIN);
        block->bytes[2 + i] = truncated(scaled + (Floats)almost_half);
    }
}

INLINE void put_five_bits(Ints *bytes, const Ints *codes) {
    for (int i = 0; i < 4; i++) put_bits(bytes + i, codes + 8 * i, 1, 1, 4);
    put_bits(bytes + 4, codes, 16, 4, 0);
}

static void encode_q5_0(const Block *block) {
    Ints codes[32];
    if (block->importance) {
        Floats weight[32];
        weigh_by_importance(block, 32, block->row_variance, weight);
        Symmetric fit = fit_symmetric(block->x, weight, 32, 16);
        put_f16(block->bytes, fit.scale);
        for (int i = 0; i < 32; i++) codes[i] = symmetric_code(fit, block->x[i], 16);
    } else {
        Floats scale = extreme(block->x, 32) / -16, inverse = inverse_or_zero(scale);
        put_f16(block->bytes, scale);
        for (int i = 0; i < 32; i++)
            codes[i] = lesser_ints(truncated(block->x[i] * inverse + 16.5f), ints(31));
    }
    put_five_bits(block->bytes + 2, codes);
}

static void encode_q5_1(const Block *block) {
    const Floats *x = block->x;
    Ints codes[32];
    if (block->importance) {
        Floats weight[32];
        Affine fit;
        weigh_by_importance(block, 32, block->row_variance, weight);
        fit_affine(search_under_imatrix(32, 31), 1, x, weight, &fit);
        put_f16(block->bytes, fit.scale);
        put_f16(block->bytes + 2, -fit.offset);
        for (int i = 0; i < 32; i++) codes[i] = affine_code(search_under_imatrix(32, 31), &fit, x[i]);
    } else {
        Floats low = x[0], high = x[0];
        for (int i = 1; i < 32; i++) low = lesser(x[i], low), high = greater(x[i], high);
        Floats scale = (high - low) / 31, inverse = inverse_or_zero(scale);
        put_f16(block->bytes, scale);
        put_f16(block->bytes + 2, low);
        for (int i = 0; i < 32; i++) codes[i] = truncated((x[i] - low) * inverse + 0.5f);
    }
    put_five_bits(block->bytes + 4, codes);
}

// IQ4

INLINE void fit_uneven_groups(const Block *block, int count, Floats *scales) {
    Floats weight[256];
    if (block->importance)
        weigh_by_importance(block, count, add_squares(floats(0), block->x, count) * (2.f / count), weight);
    else
        for (int i = 0; i < count; i++) weight[i] = block->x[i] * block->x[i];
    for (int g = 0; g < count / 32; g++) scales[g] = fit_uneven(block->x + 32 * g, weight + 32 * g);
}

INLINE void put_uneven(Ints *bytes, const Floats *x, Floats scale) {
    Floats inverse = inverse_or_zero(scale);
    Ints codes[32];
    for (int i = 0; i < 32; i++) codes[i] = uneven_code(inverse * x[i], NULL);
    put_bits(bytes, codes, 16, 4, 0);
}

static void encode_iq4_nl(const Block *block) {
    Floats scale;
    fit_uneven_groups(block, 32, &scale);
    put_f16(block->bytes, scale);
    put_uneven(block->bytes + 2, block->x, scale);
}

static void encode_iq4_xs(const Block *block) {
    Floats scales[8];
    Ints codes[8], *bytes = block->bytes;
    fit_uneven_groups(block, 256, scales);
    Floats unit = -extreme(scales, 8) / 32, inverse = inverse_or_zero(unit);
    put_f16(bytes, unit);
    for (int g = 0; g < 8; g++) {
        Ints multiple = clamp(nearest(inverse * scales[g]), -32, 31);
        put_uneven(bytes + 8 + 16 * g, block->x + 32 * g, unit * to_floats(multiple));
        codes[g] = multiple + 32;
    }
    for (int i = 0; i < 2; i++) put_bits(bytes + 2 + i, codes + 4 * i, 1, 2, 4);
    for (int i = 0; i < 4; i++) put_bits(bytes + 4 + i, codes + 2 * i, 1, 4, 0);
}

// K types: 256 weights in groups, whose scales are multiples of one unit

static void encode_q6_k(const Block *block) {
    const Floats *x = block->x;
    Ints *bytes = block->bytes, codes[256];
    Symmetric fits[16];
    Floats scales[16], weight[16];
    for (int g = 0; g < 16; g++) {
        for (int i = 0, at = 16 * g; i < 16; i++, at++)
            weight[i] = block->importance ? floats(block->importance[at]) : x[at] * x[at];
        fits[g] = fit_symmetric(x + 16 * g, weight, 16, 32);
        scales[g] = fits[g].scale;
    }
    Floats peak = extreme(scales, 16), inverse = -128 / peak;
    Floats unit = put_f16(bytes + 208, 1 / inverse);
    for (int g = 0; g < 16; g++) {
        bytes[192 + g] = lesser_ints(nearest(inverse * scales[g]), ints(127));
        Floats scale = unit * to_floats((bytes[192 + g] & 0x7f) - (bytes[192 + g] & 0x80));
        bool has_zero = any(scale == 0);
        for (int at = 16 * g; at < 16 * (g + 1); at++) {
            codes[at] = clamp(nearest(x[at] / scale), -32, 31) + 32;
            if (has_zero) codes[at] = pick_ints(scale == 0, symmetric_code(fits[g], x[at], 32), codes[at]);
        }
    }
    for (int half = 0; half < 2; half++) {
        put_bits(bytes + 64 * half, codes + 128 * half, 64, 4, 0);
        put_bits(bytes + 128 + 32 * half, codes + 128 * half, 32, 2, 4);
    }
    Mask is_zero = magnitude(peak) < NEGLIGIBLE;
    if (any(is_zero))
        for (int i = 0; i < 210; i++) bytes[i] &= ~is_zero;
}

// What Q2_K, Q4_K and Q5_K share: the groups' fits, and their scales and offsets as multiples.
typedef struct {
    Affine fits[16];
    Ints scales[16], offsets[16];
    Floats scale_unit, offset_unit;
} Groups;

INLINE Floats multiples_of_largest(const Floats *x, int count, int top, Ints *codes) {
    Floats peak = largest(x, count), inverse = pick(peak > 0, (float)top / peak, floats(0));
    for (int i = 0; i < count; i++) codes[i] = nearest(inverse * x[i]) & 0xff;
    return peak / (float)top;
}

INLINE void fit_groups(const Block *block, AffineSearch search, int top_multiple, Groups *out) {
    const int count = search.count, groups = 256 / count;
    const Floats *x = block->x;
    Floats weight[256], scales[16], offsets[16], totals[16] = {0};
    if (search.saturates) {
        Floats energy = add_squares(floats(0), x, 256);
        weigh_by_importance(block, 256, (count == 16 ? energy : 2 * energy) / 256, weight);
    } else {
        for (int g = 0; g < groups; g++) {
            Floats rms = root(add_squares(floats(0), x + g * count, count) / (float)count);
            for (int at = g * count; at < (g + 1) * count; at++)
                weight[at] = search.absolute ? magnitude(x[at]) : rms + magnitude(x[at]);
        }
    }
    for (int g = 0; g < groups; g += 2)
        fit_affine(search, 2, x + g * count, weight + g * count, out->fits + g);
    for (int g = 0; g < groups; g++) scales[g] = out->fits[g].scale, offsets[g] = out->fits[g].offset;
    if (search.saturates) {
        for (int at = 0; at < 256; at++) totals[at / count] += weight[at];
        out->scale_unit = fit_positive(scales, totals, groups, top_multiple, out->scales);
        out->offset_unit = fit_positive(offsets, totals, groups, top_multiple, out->offsets);
    } else {
        out->scale_unit = multiples_of_largest(scales, groups, top_multiple, out->scales);
        out->offset_unit = multiples_of_largest(offsets, groups, top_multiple, out->offsets);
    }
}

// Against the scales and offsets as a reader will see them. `units` is where those two are stored.
INLINE void code_groups(
    const Block *block, AffineSearch search, const Groups *groups, Ints *units, Ints *codes
) {
    Floats scale_unit = put_f16(units, groups->scale_unit);
    Floats offset_unit = put_f16(units + 2, groups->offset_unit);
    for (int g = 0; g < 256 / search.count; g++) {
        Floats scale = scale_unit * to_floats(groups->scales[g]);
        Floats offset = offset_unit * to_floats(groups->offsets[g]);
        bool has_zero = any(scale == 0);
        for (int at = g * search.count; at < (g + 1) * search.count; at++) {
            Floats x = block->x[at];
            codes[at] = clamp(nearest((x + offset) / scale), 0, search.top);
            if (has_zero)
                codes[at] = pick_ints(scale == 0, affine_code(search, &groups->fits[g], x), codes[at]);
        }
    }
}

INLINE void encode_two_bits(const Block *block, AffineSearch search) {
    Groups groups;
    Ints *bytes = block->bytes, codes[256];
    fit_groups(block, search, 15, &groups);
    for (int g = 0; g < 16; g++) {
        bytes[g] = groups.scales[g] | groups.offsets[g] << 4;
        groups.scales[g] = bytes[g] & 15, groups.offsets[g] = bytes[g] >> 4 & 15;
    }
    code_groups(block, search, &groups, bytes + 80, codes);
    for (int half = 0; half < 2; half++) put_bits(bytes + 16 + 32 * half, codes + 128 * half, 32, 2, 0);
}

static void encode_q2_k(const Block *block) {
    if (block->importance) encode_two_bits(block, search_under_imatrix(16, 3));
    else encode_two_bits(block, (AffineSearch){16, 3, -0.5f, 0.1f, 16, .absolute = true});
}

// Eight six-bit multiples: four whole, each with the top bits of one of the others above it.
INLINE void put_six_bits(Ints *whole, Ints *codes, bool limited) {
    for (int i = 0; limited && i < 8; i++) codes[i] = lesser_ints(codes[i], ints(63));
    for (int i = 0; i < 4; i++) {
        whole[i] = codes[i] | codes[i + 4] >> 4 << 6;
        codes[i] &= 63, codes[i + 4] = (codes[i + 4] & 15) | (whole[i] >> 2 & 48);
    }
}

INLINE void encode_four_or_five_bits(const Block *block, AffineSearch search) {
    const bool has_fifth = search.top == 31, limited = has_fifth || !search.saturates;
    Groups groups;
    Ints *bytes = block->bytes, codes[256];
    fit_groups(block, search, 63, &groups);
    put_six_bits(bytes + 4, groups.scales, limited);
    put_six_bits(bytes + 8, groups.offsets, limited);
    for (int i = 4; i < 8; i++) bytes[8 + i] = (groups.scales[i] & 15) | groups.offsets[i] << 4;
    code_groups(block, search, &groups, bytes, codes);
    if (has_fifth) put_bits(bytes + 16, codes, 32, 1, 4);
    Ints *low_bits = bytes + (has_fifth ? 48 : 16);
    for (int part = 0; part < 4; part++) put_bits(low_bits + 32 * part, codes + 64 * part, 32, 4, 0);
}

static void encode_q4_k(const Block *block) {
    if (block->importance) encode_four_or_five_bits(block, search_under_imatrix(32, 15));
    else encode_four_or_five_bits(block, (AffineSearch){32, 15, -1.f, 0.1f, .attempts = 21});
}

static void encode_q5_k(const Block *block) {
    if (block->importance) encode_four_or_five_bits(block, search_under_imatrix(32, 31));
    else encode_four_or_five_bits(block, (AffineSearch){32, 31, -0.5f, 0.1f, .attempts = 16});
}
