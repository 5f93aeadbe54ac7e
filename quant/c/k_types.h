// Q2_K to Q6_K: 256 weights in groups, whose scales are multiples of one unit.
#pragma once

#include "affine.h"
#include "block.h"
#include "positive.h"
#include "symmetric.h"

// Q3_K and Q6_K: 16 groups, each with a scale alone.

typedef struct {
    Floats unit;
    Ints multiples[16];
} Scales;

// The codes for the scales as a reader will see them. Where a scale is zero, ggml keeps the codes
// that its search ended on: those of `fits`, or without `fits` those that are in `codes` already.
INLINE void choose_symmetric_codes(
    const Floats *x, const Scales *scales, int half, const Symmetric *fits, Ints *codes
) {
    Floats unit = from_f16(to_f16(scales->unit));
    for (int g = 0; g < 16; g++) {
        Floats scale = unit * to_floats(scales->multiples[g]);
        bool has_zero = any(scale == 0);
        for (int at = 16 * g; at < 16 * (g + 1); at++) {
            Ints code = clamp(nearest(x[at] / scale), -half, half - 1) + half;
            if (has_zero) {
                Ints kept = fits ? symmetric_code(fits[g], x[at], half) : codes[at];
                code = pick_ints(scale == 0, kept, code);
            }
            codes[at] = code;
        }
    }
}

INLINE Scales choose_q3_k_scales_under_imatrix(const Block *block, Symmetric *fits) {
    Floats weight[256], ideal[16], totals[16] = {0};
    weigh_by_importance(block, 256, 2 * add_squares(floats(0), block->x, 256) / 256, weight);
    for (int g = 0; g < 16; g++) {
        for (int i = 0; i < 16; i++) totals[g] += weight[16 * g + i];
        fits[g] = fit_symmetric(block->x + 16 * g, weight + 16 * g, 16, 4);
        ideal[g] = fits[g].scale;
    }
    Symmetric fit = fit_symmetric(ideal, totals, 16, 32);
    Scales scales = {.unit = fit.scale};
    for (int g = 0; g < 16; g++) scales.multiples[g] = symmetric_code(fit, ideal[g], 32) - 32;
    return scales;
}

INLINE Scales choose_q3_k_scales(const Block *block, Ints *codes) {
    Floats ideal[16];
    for (int g = 0; g < 16; g++) ideal[g] = fit_by_moves(block->x + 16 * g, 16, 4, codes + 16 * g);
    Floats peak = extreme(ideal, 16), inverse = -32 / peak;
    Scales scales = {.unit = pick(peak != 0, 1 / inverse, floats(0))};
    for (int g = 0; g < 16; g++) {
        Ints multiple = clamp(signed_byte(nearest(inverse * ideal[g])), -32, 31);
        scales.multiples[g] = pick_ints(peak != 0, multiple, ints(-32));
    }
    return scales;
}

static void encode_q3_k(const Block *block) {
    Ints *bytes = block->bytes, codes[256], scale_codes[16];
    Symmetric fits[16];
    Scales scales = block->importance ? choose_q3_k_scales_under_imatrix(block, fits)
                                      : choose_q3_k_scales(block, codes);
    choose_symmetric_codes(block->x, &scales, 4, block->importance ? fits : NULL, codes);
    put_bits(bytes, codes, 32, 1, 2);
    for (int half = 0; half < 2; half++)
        put_bits(bytes + 32 + 32 * half, codes + 128 * half, 32, 2, 0);
    for (int g = 0; g < 16; g++) scale_codes[g] = scales.multiples[g] + 32;
    put_bits(bytes + 96, scale_codes, 8, 4, 0);
    put_bits(bytes + 104, scale_codes, 4, 2, 4);
    put_f16(bytes + 108, scales.unit);
}

// Returns the rows whose scales are all negligible.
INLINE Mask choose_q6_k_scales(const Block *block, Symmetric *fits, Scales *scales) {
    const Floats *x = block->x;
    Floats ideal[16], weight[16];
    for (int g = 0; g < 16; g++) {
        for (int i = 0, at = 16 * g; i < 16; i++, at++)
            weight[i] = block->importance ? floats(block->importance[at]) : x[at] * x[at];
        fits[g] = fit_symmetric(x + 16 * g, weight, 16, 32);
        ideal[g] = fits[g].scale;
    }
    Floats peak = extreme(ideal, 16), inverse = -128 / peak;
    scales->unit = 1 / inverse;
    for (int g = 0; g < 16; g++)
        scales->multiples[g] = signed_byte(lesser_ints(nearest(inverse * ideal[g]), ints(127)));
    return magnitude(peak) < NEGLIGIBLE;
}

static void encode_q6_k(const Block *block) {
    Ints *bytes = block->bytes, codes[256];
    Symmetric fits[16];
    Scales scales;
    Mask is_zero = choose_q6_k_scales(block, fits, &scales);
    choose_symmetric_codes(block->x, &scales, 32, fits, codes);
    for (int half = 0; half < 2; half++) {
        put_bits(bytes + 64 * half, codes + 128 * half, 64, 4, 0);
        put_bits(bytes + 128 + 32 * half, codes + 128 * half, 32, 2, 4);
    }
    for (int g = 0; g < 16; g++) bytes[192 + g] = scales.multiples[g];
    put_f16(bytes + 208, scales.unit);
    clear_rows(bytes, 210, is_zero);
}

// Q2_K, Q4_K and Q5_K: each group has a scale and an offset.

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

INLINE void choose_affine_scales(
    const Block *block, AffineSearch search, int top_multiple, Groups *out
) {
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
    for (int g = 0; g < groups; g++)
        scales[g] = out->fits[g].scale, offsets[g] = out->fits[g].offset;
    if (search.saturates) {
        for (int at = 0; at < 256; at++) totals[at / count] += weight[at];
        out->scale_unit = fit_positive(scales, totals, groups, top_multiple, out->scales);
        out->offset_unit = fit_positive(offsets, totals, groups, top_multiple, out->offsets);
    } else {
        out->scale_unit = multiples_of_largest(scales, groups, top_multiple, out->scales);
        out->offset_unit = multiples_of_largest(offsets, groups, top_multiple, out->offsets);
    }
}

// The codes for the scales and offsets as a reader will see them. Their units go into `units`.
INLINE void choose_affine_codes(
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
                codes[at] =
                    pick_ints(scale == 0, affine_code(search, &groups->fits[g], x), codes[at]);
        }
    }
}

INLINE void encode_two_bits(const Block *block, AffineSearch search) {
    Groups groups;
    Ints *bytes = block->bytes, codes[256];
    choose_affine_scales(block, search, 15, &groups);
    for (int g = 0; g < 16; g++) {
        bytes[g] = groups.scales[g] | groups.offsets[g] << 4;
        groups.scales[g] = bytes[g] & 15, groups.offsets[g] = bytes[g] >> 4 & 15;
    }
    choose_affine_codes(block, search, &groups, bytes + 80, codes);
    for (int half = 0; half < 2; half++)
        put_bits(bytes + 16 + 32 * half, codes + 128 * half, 32, 2, 0);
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
    choose_affine_scales(block, search, 63, &groups);
    put_six_bits(bytes + 4, groups.scales, limited);
    put_six_bits(bytes + 8, groups.offsets, limited);
    for (int i = 4; i < 8; i++) bytes[8 + i] = (groups.scales[i] & 15) | groups.offsets[i] << 4;
    choose_affine_codes(block, search, &groups, bytes, codes);
    if (has_fifth) put_bits(bytes + 16, codes, 32, 1, 4);
    Ints *low_bits = bytes + (has_fifth ? 48 : 16);
    for (int part = 0; part < 4; part++)
        put_bits(low_bits + 32 * part, codes + 64 * part, 32, 4, 0);
}

static void encode_q4_k(const Block *block) {
    if (block->importance) encode_four_or_five_bits(block, search_under_imatrix(32, 15));
    else encode_four_or_five_bits(block, (AffineSearch){32, 15, -1.f, 0.1f, .attempts = 21});
}

static void encode_q5_k(const Block *block) {
    if (block->importance) encode_four_or_five_bits(block, search_under_imatrix(32, 31));
    else encode_four_or_five_bits(block, (AffineSearch){32, 31, -0.5f, 0.1f, .attempts = 16});
}
