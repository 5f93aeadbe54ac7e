// IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS and IQ3_S: signs, and grid points for the magnitudes.
#pragma once

#include <float.h>

#include "block.h"
#include "magnitudes.h"

typedef struct {
    Floats unit;
    Ints multiples[16];  // a group's scale is unit * (2 * multiple + 1)
    Ints indices[64], signs[32];
    Mask is_zero;
} GridBlock;

INLINE void fit_grid_block(const Block *block, GridSearch search, GridBlock *out) {
    const int count = search.count, groups = 256 / count, tuples = tuple_count(search);
    const Floats variance = search.variance_gain * add_squares(floats(0), block->x, 256) / 256;
    const Floats base_weight = search.type == IQ2_S ? 0.25f * variance : floats(0);
    Floats scales[16];
    for (int g = 0; g < groups; g++) {
        const Floats *x = block->x + g * count;
        Floats weight[32];
        for (int i = 0; i < count; i++)
            weight[i] = block->importance
                ? block->importance[g * count + i] * root(variance + x[i] * x[i])
                : base_weight + x[i] * x[i];
        GridFit fit;
        fit_magnitudes(search, block->lattice, x, weight, &fit);
        scales[g] = fit.scale;
        for (int k = 0; k < tuples; k++)
            out->indices[g * tuples + k] = fit.points[k] >> INDEX_SHIFT;
        for (int i = 0; i < count / 8; i++) out->signs[g * count / 8 + i] = fit.signs[i];
    }
    out->unit = odd_multiples(scales, groups, 15, out->multiples) * search.unit_gain;
    out->is_zero = largest(scales, groups) == 0;
}

// Four times seven signs, and the multiple above them.
INLINE void put_signs_and_multiple(Ints *bytes, const Ints *signs, Ints multiple) {
    Words word = (Words)multiple << 28;
    for (int i = 0; i < 4; i++) word |= (Words)signs[i] << 7 * i;
    for (int i = 0; i < 4; i++) bytes[i] = (Ints)(word >> 8 * i);
}

static void encode_iq2_xxs(const Block *block) {
    const GridSearch search = {
        IQ2_XXS, .count = 32, .trials = 13, .nudge = 0.1f, .negligible = NEGLIGIBLE,
        .variance_gain = 1, .unit_gain = 1, .has_even_signs = true,
    };
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, search, &fit);
    put_f16(bytes, fit.unit);
    for (int g = 0; g < 8; g++) {
        for (int k = 0; k < 4; k++) bytes[2 + 8 * g + k] = fit.indices[4 * g + k];
        put_signs_and_multiple(bytes + 6 + 8 * g, fit.signs + 4 * g, fit.multiples[g]);
    }
    clear_rows(bytes, 66, fit.is_zero);
}

static void encode_iq2_xs(const Block *block) {
    const GridSearch search = {
        IQ2_XS, .count = 16, .trials = 19, .nudge = 0.1f, .negligible = NEGLIGIBLE,
        .variance_gain = 1, .unit_gain = 1, .has_even_signs = true,
    };
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, search, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 32; k++) put_16_bits(bytes + 2 + 2 * k, fit.indices[k] | fit.signs[k] << 9);
    put_in_order(bytes + 66, fit.multiples, 16, 4, 0);
    clear_rows(bytes, 74, fit.is_zero);
}

static void encode_iq2_s(const Block *block) {
    const GridSearch search = {
        IQ2_S, .count = 16, .trials = 19, .nudge = 0.1f, .negligible = 1e-8f,
        .variance_gain = 2, .unit_gain = 0.9875f,
    };
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, search, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 32; k++) bytes[2 + k] = fit.indices[k], bytes[34 + k] = fit.signs[k];
    put_in_order(bytes + 66, fit.indices, 32, 2, 8);
    put_in_order(bytes + 74, fit.multiples, 16, 4, 0);
}

static void encode_iq3_xxs(const Block *block) {
    const GridSearch search = {
        IQ3_XXS, .count = 32, .trials = 31, .nudge = 0.2f, .negligible = 1e-8f,
        .variance_gain = 2, .unit_gain = 1.0125f, .has_even_signs = true,
    };
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, search, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 64; k++) bytes[2 + k] = fit.indices[k];
    for (int g = 0; g < 8; g++)
        put_signs_and_multiple(bytes + 66 + 4 * g, fit.signs + 4 * g, fit.multiples[g]);
    clear_rows(bytes, 98, fit.is_zero);
}

// Unlike ggml, this keeps the groups that follow a group of zeros in their places.
static void encode_iq3_s(const Block *block) {
    const GridSearch search = {
        IQ3_S, .count = 32, .trials = 19, .nudge = 0.2f, .negligible = FLT_TRUE_MIN,
        .variance_gain = 2, .unit_gain = 1.033f,
    };
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, search, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 64; k++) bytes[2 + k] = fit.indices[k];
    put_in_order(bytes + 66, fit.indices, 64, 1, 8);
    for (int k = 0; k < 32; k++) bytes[74 + k] = fit.signs[k];
    put_in_order(bytes + 106, fit.multiples, 8, 4, 0);
}
