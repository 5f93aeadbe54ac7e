// The search of IQ2 and IQ3 for a group's signs and scale, and the grid points of its magnitudes.
#pragma once

#include "patterns.h"
#include "positive.h"
#include "trials.h"

// How ggml searches for each of the five types.
typedef struct {
    Type type;
    int count;            // of the weights in a group, which share a scale
    int trials;           // how many scales it tries
    float nudge;          // from one trial to the next, in the value that the peak is scaled to
    float negligible;     // a group whose peak is less than this is left as zeros
    float variance_gain;  // of the block's variance, in what each error counts for
    float unit_gain;      // of the unit, as it is stored
    bool has_even_signs;  // only seven of each eight signs are stored, and the eighth follows
} GridSearch;

typedef struct {
    Floats x[32], weight[32];
    Floats root_weight[32];  // ggml weighs by this when it compares neighbours
    Floats reach;            // the largest magnitude in x
    Mask is_live;            // not left as zeros
} Magnitudes;

typedef struct {
    Floats scale;
    Ints points[MOST_TUPLES], signs[4];
    Mask was_off_grid[MOST_TUPLES];
} GridFit;

INLINE int tuple_count(GridSearch search) {
    return search.count / lattice_shape(search.type).dimensions;
}

// Returns the sign bits of eight weights. Where their number must be even and is not, the weight
// that matters least takes the wrong sign, and so a negative magnitude.
INLINE Ints split_signs(
    const Floats *x, const Floats *weight, bool must_be_even, Floats *magnitudes
) {
    Ints signs = {0}, cheapest = ints(1);
    Mask is_odd = {0};
    Floats least = weighted_square(weight[0], x[0]);
    for (int i = 0; i < 8; i++) {
        signs |= (x[i] < 0) & 1 << i, is_odd ^= x[i] < 0;
        Floats cost = weighted_square(weight[i], x[i]);
        cheapest = pick_ints(cost < least, ints(1 << i), cheapest), least = lesser(cost, least);
    }
    Ints flipped = must_be_even ? is_odd & cheapest : ints(0);
    for (int i = 0; i < 8; i++)
        magnitudes[i] = pick(flipped == 1 << i, -magnitude(x[i]), magnitude(x[i]));
    return signs ^ flipped;
}

// Adds tuple k's terms to the two sums whose ratio is the best scale for the group's points.
INLINE void add_odd_terms(
    LatticeShape shape, const Magnitudes *group, int k, Ints point, Floats *product, Floats *square
) {
    for (int i = 0, at = k * shape.dimensions; i < shape.dimensions; i++, at++) {
        Floats value = level_value(shape, point, i, 2, 1);
        *product += group->weight[at] * group->x[at] * value;
        *square += weighted_square(group->weight[at], value);
    }
}

// The trials scale `peak` to values around the top level's.
INLINE void run_trials(
    GridSearch search, const Magnitudes *group, Tuple first, Floats peak, Trials *trials
) {
    Floats inverses[MOST_TRIALS];
    trials->count = search.trials, trials->tuples = tuple_count(search);
    for (int t = 0; t < search.trials; t++) {
        inverses[t] = (2 * first.shape.levels - 1 + (t - search.trials / 2) * search.nudge) / peak;
        trials->scales[t] = 1 / inverses[t];
    }
    for (int k = 0; k < trials->tuples; k++) {
        const Tuple tuple = later_tuple(first, k);
        round_trials(tuple, search.trials, inverses, group->reach, trials->roundings[k]);
    }
    search_trials(first, trials, group->is_live);
}

// The first step: the scale, and the points, of the trial that fits best. Where none fits at all,
// the scale stays as it is and the points are the grid's first.
INLINE void choose_grid_scale(
    GridSearch search, const Magnitudes *group, Tuple first, Floats peak, GridFit *fit
) {
    Trials trials;
    run_trials(search, group, first, peak, &trials);
    Floats products[MOST_TRIALS], squares[MOST_TRIALS], best = {0};
    for (int t = 0; t < search.trials; t++) products[t] = squares[t] = floats(0);
    for (int k = 0; k < tuple_count(search); k++)
        for (int t = 0; t < search.trials; t++)
            add_odd_terms(first.shape, group, k, trials.points[k][t], &products[t], &squares[t]);
    Ints winner = {0};
    Mask has_winner = {0};
    for (int t = 0; t < search.trials; t++) {
        Mask wins = (squares[t] > 0) & (products[t] * products[t] > best * squares[t]);
        Floats scale = products[t] / squares[t];
        fit->scale = pick(wins, scale, fit->scale), best = pick(wins, scale * products[t], best);
        winner = pick_ints(wins, ints(t), winner), has_winner |= wins;
    }
    const Mask if_none = ints(search.type == IQ3_S ? -1 : 0);
    for (int k = 0; k < tuple_count(search); k++) {
        Ints pattern, point;
        for (int row = 0; row < LANES; row++) {
            pattern[row] = trials.roundings[k][winner[row]].pattern[row];
            point[row] = trials.points[k][winner[row]][row];
        }
        fit->points[k] = point & has_winner;
        fit->was_off_grid[k] = pick_ints(has_winner, is_off_grid(first.lattice, pattern), if_none);
    }
}

// The second step: the points for that scale, and then the scale that suits those points.
// IQ2_XXS always chooses them all again, and IQ3_S does if any was off the grid. The other types
// choose again only those that were.
INLINE void choose_grid_points(
    GridSearch search, const Magnitudes *group, Tuple first, GridFit *fit
) {
    const bool redoes_all = search.type == IQ2_XXS || search.type == IQ3_S;
    Mask is_redone = ints(search.type == IQ2_XXS ? -1 : 0);
    for (int k = 0; k < tuple_count(search); k++) is_redone |= fit->was_off_grid[k];
    is_redone &= group->is_live & (fit->scale > 0);
    Floats inverse = 1 / fit->scale, product = {0}, square = {0};
    for (int k = 0; k < tuple_count(search); k++) {
        const Tuple tuple = later_tuple(first, k);
        Mask wanted = redoes_all ? is_redone : is_redone & fit->was_off_grid[k];
        Rounding rounding = round_tuple(tuple, inverse, group->reach);
        Ints point = best_point(tuple, rounding, 2 * fit->scale, floats(0.5f), wanted);
        fit->points[k] = pick_ints(wanted, point, fit->points[k]);
        add_odd_terms(tuple.shape, group, k, fit->points[k], &product, &square);
    }
    fit->scale = pick(is_redone & (square > 0), product / square, fit->scale);
}

INLINE void fit_magnitudes(
    GridSearch search, const Lattice *lattice, const Floats *x, const Floats *weight, GridFit *fit
) {
    const int count = search.count;
    Magnitudes group;
    const Tuple first = {lattice_shape(search.type), lattice, group.x, group.root_weight};
    for (int i = 0; i < count; i++)
        group.weight[i] = weight[i], group.root_weight[i] = root(weight[i]);
    for (int i = 0; i < count; i += 8)
        fit->signs[i / 8] = split_signs(x + i, weight + i, search.has_even_signs, group.x + i);
    Floats peak = largest(group.x, count);
    group.reach = largest_magnitude(x, count), group.is_live = peak >= search.negligible;
    fit->scale = peak / (float)(2 * first.shape.levels - 1);
    if (search.type == IQ2_XXS) {  // its trials centre on a first fit, to the levels 0 to 4
        Ints unused[32];
        fit->scale = fit_positive(group.x, weight, count, 4, unused);
        peak = fit->scale * 3;
        group.is_live &= peak > 0;
    }
    choose_grid_scale(search, &group, first, peak, fit);
    choose_grid_points(search, &group, first, fit);

    for (int k = 0; k < tuple_count(search); k++) fit->points[k] &= group.is_live;
    for (int i = 0; i < count / 8; i++) {  // a negative scale is stored as the opposite signs
        fit->signs[i] ^= fit->scale < 0;
        fit->signs[i] &= group.is_live & (search.has_even_signs ? 127 : 255);
    }
    fit->scale = pick(group.is_live, magnitude(fit->scale), floats(0));
}
