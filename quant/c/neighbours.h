// The search among a pattern's neighbours for the grid point that loses least.
#pragma once

#include "lattice.h"
#include "vector.h"

enum { MOST_TRIALS = 31 };

// The four or eight weights that share a point.
typedef struct {
    LatticeShape shape;
    const Lattice *lattice;
    const Floats *x, *weight;
} Tuple;

// What rounding each weight of a tuple gave.
typedef struct {
    Ints pattern;
    Mask needs_full_list;  // some weight may be nearer to another level than to its own
} Rounding;

#define LEVEL_OF(point, i, shape) \
    ((point) >> (i) * (INDEX_SHIFT / (shape).dimensions) & ((1 << INDEX_SHIFT / (shape).dimensions) - 1))

// For one scale, at which a level stands for step * (level + offset). Rows not `wanted` get any point.
// Every lane walks its own list, and one that has reached the end stays there.
INLINE Ints best_point(Tuple tuple, Rounding rounding, Floats step, Floats offset, Mask wanted) {
    const Lattice *lattice = tuple.lattice;
    Ints list = (rounding.pattern + (rounding.needs_full_list & FULL_LIST)) & wanted;
    Ints at = gather(lattice->starts, list), last = gather(lattice->starts + 1, list) - 1;
    Ints best = gather(lattice->neighbours, at);
    Floats least = floats(__builtin_inff());
    for (Mask goes_on = at < last; any(goes_on); goes_on = at < last, at -= goes_on) {
        Ints point = gather(lattice->neighbours, at);
        Floats error = {0};
        for (int i = 0; i < tuple.shape.dimensions; i++) {
            Floats difference = step * (to_floats(LEVEL_OF(point, i, tuple.shape)) + offset) - tuple.x[i];
            error += tuple.weight[i] * difference * difference;
        }
        best = pick_ints(error < least, point, best), least = lesser(error, least);
    }
    return best;
}

// For one row, and a scale in each lane. A level stands for scale * (2 * level + 1).
INLINE Ints best_points_of_row(Tuple tuple, int row, int list, Floats scale) {
    const LatticeShape shape = tuple.shape;
    Floats values[8], errors[8][3], least = floats(__builtin_inff());
    const bool is_tabled = shape.levels == 3;
    for (int level = 0; level < shape.levels; level++) {
        values[level] = scale * (float)(2 * level + 1);
        for (int i = 0; is_tabled && i < shape.dimensions; i++) {
            Floats difference = values[level] - tuple.x[i][row];
            errors[i][level] = tuple.weight[i][row] * difference * difference;
        }
    }
    const Point *point = tuple.lattice->neighbours + tuple.lattice->starts[list];
    const Point *end = tuple.lattice->neighbours + tuple.lattice->starts[list + 1];
    Ints best = ints(*point);
    do {
        Floats error;
        for (int i = 0; i < shape.dimensions; i++) {
            const int level = LEVEL_OF(*point, i, shape);
            Floats difference = values[level] - tuple.x[i][row];
            Floats term = is_tabled ? errors[i][level] : tuple.weight[i][row] * difference * difference;
            error = i ? error + term : term;
        }
        best = pick_ints(error < least, ints(*point), best), least = lesser(error, least);
    } while (++point < end);
    return best;
}

// Each row's trial scales side by side, with room to read a whole vector from the last.
typedef float TrialScales[LANES][MOST_TRIALS + LANES];

// The best point for each of the trial scales. Successive trials mostly round to the same pattern,
// so here the lanes are not rows but a run of such trials, which share one walk along one list.
INLINE void best_points(
    Tuple tuple, int trials, const Rounding *roundings, TrialScales scales, Mask wanted, Ints *points
) {
    Words run_starts = {0}, full_lists = {0};  // a bit for each trial
    Ints run_length = {0};
    for (int t = 0; t < trials; t++) {
        points[t] = gather(tuple.lattice->point_at, roundings[t].pattern);
        Mask goes_on = t ? (roundings[t].pattern == roundings[t - 1].pattern) & (run_length < LANES) : ints(0);
        Mask is_searched = wanted & (points[t] == OFF_GRID);
        run_length = (run_length & goes_on) + 1;
        run_starts |= (Words)(is_searched & ~goes_on) & 1u << t;
        full_lists |= (Words)(is_searched & roundings[t].needs_full_list) & 1u << t;
    }
    Point found[LANES][MOST_TRIALS + LANES];
    for (int row = 0; row < LANES; row++)
        for (uint32_t left = run_starts[row]; left; left &= left - 1) {
            const int t = __builtin_ctz(left);
            const uint32_t rest = left & (left - 1), run = (rest & -rest) - (1u << t);
            const int list = roundings[t].pattern[row] + (full_lists[row] & run ? FULL_LIST : 0);
            Floats scale;
            memcpy(&scale, &scales[row][t], sizeof scale);
            Ints best = best_points_of_row(tuple, row, list, scale);
            memcpy(&found[row][t], &best, sizeof best);  // the next run overwrites what is too much
        }
    for (int t = 0; t < trials; t++) {
        Ints column;
        for (int row = 0; row < LANES; row++) column[row] = found[row][t];
        points[t] = pick_ints(points[t] == OFF_GRID, column, points[t]);
    }
}
