// IQ2 and IQ3: signs, and for the magnitudes grid points whose levels stand for 1, 3, 5 and so on.
#pragma once

#include "block.h"
#include "neighbours.h"
#include "search.h"

// How ggml searches for each of the five types.
typedef struct {
    Type type;
    int count;            // of the weights that share a scale
    int trials;           // the scales that it tries
    float nudge;          // from one trial to the next, in the value that the peak gets
    float negligible;     // a group whose peak is less than this is left as zeros
    float variance_gain;  // of the block's variance, in each weight's importance
    float unit_gain;      // of the unit, as it is stored
    bool has_even_signs;  // only seven of each eight signs are stored
} GridSearch;

// A group's magnitudes, and what their errors count for.
typedef struct {
    Floats x[32], weight[32];
    Floats root_weight[32];  // ggml weighs by this when it compares neighbours
    Floats reach;            // the largest magnitude in x
    Mask is_live;
} Magnitudes;

typedef struct {
    Floats scale;
    Ints points[8];
    Mask was_off_grid[8];
} GridFit;

typedef struct {
    Floats unit;
    Ints multiples[16];  // a group's scale is unit * (2 * multiple + 1)
    Ints indices[64], signs[32];
    Mask is_live[16], is_zero;
} GridBlock;

// Returns the sign bits of eight weights. Where their number must be even and is not, the weight
// that matters least takes the wrong sign, and so a negative magnitude.
INLINE Ints split_signs(const Floats *x, const Floats *weight, bool must_be_even, Floats *magnitudes) {
    Ints signs = {0}, cheapest = ints(1);
    Mask is_odd = {0};
    Floats least = weight[0] * x[0] * x[0];
    for (int i = 0; i < 8; i++) {
        signs |= (x[i] < 0) & 1 << i, is_odd ^= x[i] < 0;
        Floats cost = weight[i] * x[i] * x[i];
        cheapest = pick_ints(cost < least, ints(1 << i), cheapest), least = lesser(cost, least);
    }
    Ints flipped = must_be_even ? is_odd & cheapest : ints(0);
    for (int i = 0; i < 8; i++) magnitudes[i] = pick(flipped == 1 << i, -magnitude(x[i]), magnitude(x[i]));
    return signs ^ flipped;
}

INLINE Tuple tuple_of(const Block *block, GridSearch search, const Magnitudes *group, int k) {
    const LatticeShape shape = lattice_shape(search.type);
    const int first = k * shape.dimensions;
    return (Tuple){shape, block->lattice, group->x + first, group->root_weight + first};
}

INLINE Rounding round_tuple(Tuple tuple, Floats inverse, Floats reach) {
    const int top = tuple.shape.levels - 1;
    Floats pattern = {0}, farthest = {0};
    for (int i = tuple.shape.dimensions - 1; i >= 0; i--) {
        Floats exact = lesser(greater(0.5f * inverse * tuple.x[i] - 0.5f, floats(0)), floats(top));
        Floats level = rounded(exact);
        pattern = pattern * (float)tuple.shape.levels + level;
        farthest = greater(farthest, magnitude(exact - level));
    }
    Rounding rounding = {truncated(pattern), farthest > 0.4999f};
    Mask may_wrap = ~(inverse * reach < 0x1p22f);
    if (__builtin_expect(any(may_wrap), false)) {
        rounding = (Rounding){ints(0), rounding.needs_full_list | may_wrap};
        for (int i = tuple.shape.dimensions - 1; i >= 0; i--) {
            Ints level = clamp(nearest(0.5f * (inverse * tuple.x[i] - 1)), 0, top);
            rounding.pattern = rounding.pattern * tuple.shape.levels + level;
        }
    }
    return rounding;
}

// Adds a tuple's terms to the two sums whose ratio is the best scale for its points.
INLINE void add_to_sums(
    LatticeShape shape, const Floats *x, const Floats *weight, Ints point, Floats *product, Floats *square
) {
    for (int i = 0; i < shape.dimensions; i++) {
        Floats value = to_floats(2 * LEVEL_OF(point, i, shape) + 1);
        *product += weight[i] * x[i] * value;
        *square += weight[i] * value * value;
    }
}

// The first step: of the trial scales, the one whose points fit best.
INLINE GridFit choose_grid_scale(
    const Block *block, GridSearch search, const Magnitudes *group, Floats peak, Floats fallback
) {
    const LatticeShape shape = lattice_shape(search.type);
    const int tuples = search.count / shape.dimensions;
    Floats inverses[MOST_TRIALS], products[MOST_TRIALS], squares[MOST_TRIALS];
    TrialScales scales = {0};
    for (int t = 0; t < search.trials; t++) {
        inverses[t] = (2 * shape.levels - 1 + (t - search.trials / 2) * search.nudge) / peak;
        products[t] = squares[t] = floats(0);
        Floats scale = 1 / inverses[t];
        for (int row = 0; row < LANES; row++) scales[row][t] = scale[row];
    }
    Rounding roundings[8][MOST_TRIALS];
    Ints points[8][MOST_TRIALS];
    for (int k = 0; k < tuples; k++) {
        const Tuple tuple = tuple_of(block, search, group, k);
        const Floats *weight = group->weight + k * shape.dimensions;
        for (int t = 0; t < search.trials; t++) roundings[k][t] = round_tuple(tuple, inverses[t], group->reach);
        best_points(tuple, search.trials, roundings[k], scales, group->is_live, points[k]);
        for (int t = 0; t < search.trials; t++)
            add_to_sums(shape, tuple.x, weight, points[k][t], &products[t], &squares[t]);
    }
    GridFit fit = {.scale = fallback};
    Floats best = {0};
    Ints winner = ints(-1), patterns[8] = {0};
    for (int t = 0; t < search.trials; t++) {
        Mask wins = (squares[t] > 0) & (products[t] * products[t] > best * squares[t]);
        Floats scale = products[t] / squares[t];
        fit.scale = pick(wins, scale, fit.scale), best = pick(wins, scale * products[t], best);
        winner = pick_ints(wins, ints(t), winner);
        for (int k = 0; k < tuples; k++) {
            fit.points[k] = pick_ints(wins, points[k][t], fit.points[k]);
            patterns[k] = pick_ints(wins, roundings[k][t].pattern, patterns[k]);
        }
    }
    for (int k = 0; k < tuples; k++) {
        fit.was_off_grid[k] = gather(block->lattice->point_at, patterns[k]) == OFF_GRID;
        if (search.type == IQ3_S) fit.was_off_grid[k] |= winner < 0;
    }
    return fit;
}

// The second step: the points for that scale, and then the scale that suits those points.
// Only IQ2_XXS always chooses them again. IQ3_S does if any was off the grid, and the others choose
// again just those that were.
INLINE void choose_grid_points(const Block *block, GridSearch search, const Magnitudes *group, GridFit *fit) {
    const LatticeShape shape = lattice_shape(search.type);
    const int tuples = search.count / shape.dimensions;
    Mask is_redone = ints(search.type == IQ2_XXS ? -1 : 0);
    for (int k = 0; k < tuples; k++) is_redone |= fit->was_off_grid[k];
    is_redone &= group->is_live & (fit->scale > 0);
    Floats inverse = 1 / fit->scale, product = {0}, square = {0};
    for (int k = 0; k < tuples; k++) {
        const Tuple tuple = tuple_of(block, search, group, k);
        Mask wanted = search.type == IQ2_XXS || search.type == IQ3_S ? is_redone : is_redone & fit->was_off_grid[k];
        Rounding rounding = round_tuple(tuple, inverse, group->reach);
        Ints point = best_point(tuple, rounding, 2 * fit->scale, floats(0.5f), wanted);
        fit->points[k] = pick_ints(wanted, point, fit->points[k]);
        add_to_sums(shape, tuple.x, group->weight + k * shape.dimensions, fit->points[k], &product, &square);
    }
    fit->scale = pick(is_redone & (square > 0), product / square, fit->scale);
}

// Fills in group g's indices and signs, and returns its scale.
INLINE Floats fit_grid_group(const Block *block, GridSearch search, Floats variance, int g, GridBlock *out) {
    const LatticeShape shape = lattice_shape(search.type);
    const int count = search.count, tuples = count / shape.dimensions;
    const Floats *x = block->x + g * count;
    Magnitudes group;
    group.reach = floats(0);
    for (int i = 0; i < count; i++) {
        Floats square = x[i] * x[i];
        if (block->importance) group.weight[i] = block->importance[g * count + i] * root(variance + square);
        else group.weight[i] = search.type == IQ2_S ? 0.25f * variance + square : square;
        group.root_weight[i] = root(group.weight[i]);
        group.reach = greater(magnitude(x[i]), group.reach);
    }
    Ints *signs = out->signs + g * count / 8;
    for (int i = 0; i < count; i += 8)
        signs[i / 8] = split_signs(x + i, group.weight + i, search.has_even_signs, group.x + i);
    Floats peak = largest(group.x, count), fallback = peak / (float)(2 * shape.levels - 1);
    group.is_live = peak >= search.negligible;
    if (search.type == IQ2_XXS) {  // its trials centre on a first fit, with five levels
        Ints unused[32];
        fallback = fit_positive(group.x, group.weight, count, 4, unused);
        peak = fallback * 3;
        group.is_live &= peak > 0;
    }
    GridFit fit = choose_grid_scale(block, search, &group, peak, fallback);
    choose_grid_points(block, search, &group, &fit);
    for (int k = 0; k < tuples; k++) out->indices[g * tuples + k] = group.is_live & fit.points[k] >> INDEX_SHIFT;
    for (int i = 0; i < count / 8; i++)  // a negative scale is stored as the opposite signs
        signs[i] = group.is_live & (signs[i] ^ (fit.scale < 0)) & (search.has_even_signs ? 127 : 255);
    out->is_live[g] = group.is_live;
    return pick(group.is_live, magnitude(fit.scale), floats(0));
}

INLINE void fit_grid_block(const Block *block, GridSearch search, GridBlock *out) {
    const int groups = 256 / search.count;
    Floats scales[16], variance = search.variance_gain * add_squares(floats(0), block->x, 256) / 256;
    for (int g = 0; g < groups; g++) scales[g] = fit_grid_group(block, search, variance, g, out);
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
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, (GridSearch){IQ2_XXS, 32, 13, 0.1f, NEGLIGIBLE, 1, 1, true}, &fit);
    put_f16(bytes, fit.unit);
    for (int g = 0; g < 8; g++) {
        for (int k = 0; k < 4; k++) bytes[2 + 8 * g + k] = fit.indices[4 * g + k];
        put_signs_and_multiple(bytes + 6 + 8 * g, fit.signs + 4 * g, fit.multiples[g]);
    }
    clear_rows(bytes, 66, fit.is_zero);
}

static void encode_iq2_xs(const Block *block) {
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, (GridSearch){IQ2_XS, 16, 19, 0.1f, NEGLIGIBLE, 1, 1, true}, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 32; k++) put_16_bits(bytes + 2 + 2 * k, fit.indices[k] | fit.signs[k] << 9);
    put_in_order(bytes + 66, fit.multiples, 16, 4, 0);
    clear_rows(bytes, 74, fit.is_zero);
}

static void encode_iq2_s(const Block *block) {
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, (GridSearch){IQ2_S, 16, 19, 0.1f, 1e-8f, 2, 0.9875f, false}, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 32; k++) bytes[2 + k] = fit.indices[k], bytes[34 + k] = fit.signs[k];
    put_in_order(bytes + 66, fit.indices, 32, 2, 8);
    put_in_order(bytes + 74, fit.multiples, 16, 4, 0);
}

static void encode_iq3_xxs(const Block *block) {
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, (GridSearch){IQ3_XXS, 32, 31, 0.2f, 1e-8f, 2, 1.0125f, true}, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 64; k++) bytes[2 + k] = fit.indices[k];
    for (int g = 0; g < 8; g++) put_signs_and_multiple(bytes + 66 + 4 * g, fit.signs + 4 * g, fit.multiples[g]);
    clear_rows(bytes, 98, fit.is_zero);
}

// ggml does not step past a group of zeros when it writes IQ3_S's indices and signs, so those of
// the later groups land too early. The same bytes need the same slip.
INLINE void close_gaps(Ints *bytes, int size, const Mask *is_live) {
    for (int g = 7; g >= 0; g--) {
        if (!any(~is_live[g])) continue;
        for (int i = g * size; i < 8 * size; i++)
            bytes[i] = pick_ints(is_live[g], bytes[i], i < 7 * size ? bytes[i + size] : ints(0));
    }
}

static void encode_iq3_s(const Block *block) {
    Ints *bytes = block->bytes;
    GridBlock fit;
    fit_grid_block(block, (GridSearch){IQ3_S, 32, 19, 0.2f, 0x1p-149f, 2, 1.033f, false}, &fit);
    put_f16(bytes, fit.unit);
    for (int k = 0; k < 64; k++) bytes[2 + k] = fit.indices[k];
    put_in_order(bytes + 66, fit.indices, 64, 1, 8);
    for (int k = 0; k < 32; k++) bytes[74 + k] = fit.signs[k];
    put_in_order(bytes + 106, fit.multiples, 8, 4, 0);
    close_gaps(bytes + 2, 8, fit.is_live);
    close_gaps(bytes + 74, 4, fit.is_live);
}
