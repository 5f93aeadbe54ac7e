// IQ1_S and IQ1_M: grid points of three levels, with a scale and a shift for each group.
#pragma once

#include "block.h"
#include "positive.h"
#include "ternary.h"

typedef struct {
    Floats weight[256];  // what each error counts for
    TernaryFit groups[16];
    Floats unit;
    Ints multiples[16];  // a group's scale is unit * (2 * multiple + 1)
    Mask is_zero;
} TernaryBlock;

INLINE void fit_ternary_block(const Block *block, Type type, TernaryBlock *out) {
    const int groups = type == IQ1_S ? 8 : 16;
    const Floats *x = block->x;
    if (block->importance)
        weigh_by_importance(block, 256, 2 * add_squares(floats(0), x, 256) / 256, out->weight);
    else
        for (int i = 0; i < 256; i++) out->weight[i] = x[i] * x[i];
    Floats scales[16];
    for (int g = 0, at = 0; g < groups; g++, at += 256 / groups) {
        out->groups[g] = fit_ternary(type, block->lattice, x + at, out->weight + at);
        scales[g] = out->groups[g].scale;
    }
    out->unit = odd_multiples(scales, groups, 7, out->multiples);
    out->is_zero = largest(scales, groups) == 0;
}

static void encode_iq1_s(const Block *block) {
    Ints *bytes = block->bytes;
    TernaryBlock fit;
    fit_ternary_block(block, IQ1_S, &fit);
    put_f16(bytes, fit.unit * 1.125f);
    for (int g = 0; g < 8; g++) {
        Mask is_down = ~fit.is_zero & fit.groups[g].is_shifted_down[0];
        Ints high_bits = fit.multiples[g] << 12 | (is_down & 0x8000);
        for (int k = 0; k < 4; k++) {
            Ints index = fit.groups[g].points[k] >> INDEX_SHIFT;
            bytes[2 + 4 * g + k] = index, high_bits |= index >> 8 << 3 * k;
        }
        put_16_bits(bytes + 34 + 2 * g, high_bits);
    }
}

// IQ1_M fits its unit once more, to the whole block.
INLINE Floats refitted_unit(const Floats *x, const TernaryBlock *fit) {
    Floats product = {0}, square = {0};
    for (int g = 0; g < 16; g++)
        for (int k = 0; k < 2; k++) {
            Floats gain = to_floats(2 * fit->multiples[g] + 1);
            add_ternary_terms(
                x + 16 * g, fit->weight + 16 * g, &fit->groups[g], k, gain, &product, &square
            );
        }
    return pick(square > 0, product / square, fit->unit);
}

static void encode_iq1_m(const Block *block) {
    Ints *bytes = block->bytes, high_bits[32];
    TernaryBlock fit;
    fit_ternary_block(block, IQ1_M, &fit);
    for (int k = 0; k < 32; k++) {
        const TernaryFit *group = &fit.groups[k / 2];
        Ints index = group->points[k % 2] >> INDEX_SHIFT;
        bytes[k] = index;
        high_bits[k] = index >> 8 | (~fit.is_zero & group->is_shifted_down[k % 2] & 8);
    }
    put_in_order(bytes + 32, high_bits, 32, 4, 0);
    Ints unit_bits = ~fit.is_zero & to_f16(refitted_unit(block->x, &fit) * 1.1125f);
    for (int part = 0; part < 4; part++) {  // four multiples, below four of the unit's bits
        Ints bits = (unit_bits >> 4 * part & 15) << 12;
        for (int i = 0; i < 4; i++) bits |= fit.multiples[4 * part + i] << 3 * i;
        put_16_bits(bytes + 48 + 2 * part, bits);
    }
}
