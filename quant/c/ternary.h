// The search of IQ1 for a group's scale and grid points. The levels stand for -1, 0 and 1, all
// shifted up or down a little.
#pragma once

#include <float.h>

#include "neighbours.h"
#include "sums.h"

#define SHIFT 0.125f

// The best way so far to share out the three levels among the weights, which are in rising order.
typedef struct {
    Floats scale, score;  // a negative scale mirrors the levels and the shifts
    Ints choice;          // see split_choice, or -1 while none has been taken
} Split;

// The weights before rank `low` get level 0, and those from rank `high` on get level 2.
// In `shifts` a set bit means down: bit 1 is for the first tuple, and bit 0 for the rest.
INLINE int split_choice(int low, int high, int shifts) { return low << 16 | high << 8 | shifts; }

typedef struct {
    Floats scale;
    Ints points[4];
    Mask is_shifted_down[4];
} TernaryFit;

// Each weight's place in rising order. Equal weights keep their order, as with glibc's qsort.
INLINE void rank(const Floats *x, int count, Ints *ranks) {
    for (int i = 0; i < count; i++) ranks[i] = ints(i);
    for (int i = 0; i < count; i++) {
        Ints own = ranks[i];
        for (int later = i + 1; later < count; later++) {
            Mask is_less = x[later] < x[i];
            own -= is_less, ranks[later] += is_less;
        }
        ranks[i] = own;
    }
}

// Element r sums weight * x, and the weight alone, over the ranks below r.
typedef struct {
    Floats moment[33], total[33];
} RunningSums;

// Only elements `first` up to `end` of x count.
INLINE void sum_by_rank(
    const Floats *x, const Floats *weight, const Ints *ranks, int count, int first, int end,
    RunningSums *sums
) {
    for (int r = 0; r <= count; r++) sums->moment[r] = sums->total[r] = floats(0);
    for (int i = first; i < end; i++) {
        Floats moment = weight[i] * x[i];
        for (int row = 0; row < LANES; row++) {
            sums->moment[ranks[i][row] + 1][row] = moment[row];
            sums->total[ranks[i][row] + 1][row] = weight[i][row];
        }
    }
    for (int r = 1; r <= count; r++)
        sums->moment[r] += sums->moment[r - 1], sums->total[r] += sums->total[r - 1];
}

INLINE void try_split(Split *best, Floats product, Floats square, int choice) {
    Mask wins = (square > 0) & (product * product > best->score * square);
    Floats scale = product / square;
    best->scale = pick(wins, scale, best->scale);
    best->score = pick(wins, scale * product, best->score);
    best->choice = pick_ints(wins, ints(choice), best->choice);
}

// The first step for IQ1_S: every split of 32 weights, with either shift.
INLINE Split choose_iq1_s_scale(const Floats *x, const Floats *weight, const Ints *ranks) {
    RunningSums sums;
    sum_by_rank(x, weight, ranks, 32, 0, 32, &sums);
    const Floats *moment = sums.moment, *total = sums.total;
    Split best = {.score = floats(-FLT_MAX), .choice = ints(-1)};
    for (int low = 0; low <= 32; low++)
        for (int high = low; high <= 32; high++)
            for (int down = 0; down < 2; down++) {
                const float middle = down ? -SHIFT : SHIFT, bottom = middle - 1, top = middle + 1;
                Floats product = moment[low] * bottom + (moment[high] - moment[low]) * middle +
                                 (moment[32] - moment[high]) * top;
                Floats square = total[low] * bottom * bottom +
                                (total[high] - total[low]) * middle * middle +
                                (total[32] - total[high]) * top * top;
                try_split(&best, product, square, split_choice(low, high, 3 * down));
            }
    return best;
}

// The first step for IQ1_M: every split of 16 weights, with either shift for each half.
INLINE Split choose_iq1_m_scale(const Floats *x, const Floats *weight, const Ints *ranks) {
    RunningSums halves[2];
    for (int h = 0; h < 2; h++) sum_by_rank(x, weight, ranks, 16, 8 * h, 8 * h + 8, &halves[h]);
    Split best = {.score = floats(-FLT_MAX), .choice = ints(-1)};
    for (int low = 0; low <= 16; low++)
        for (int high = low; high <= 16; high++) {
            Floats products[2][2], squares[2][2];
            for (int h = 0; h < 2; h++)
                for (int down = 0; down < 2; down++) {  // all at the top, less the steps down
                    const float middle = down ? -SHIFT : SHIFT, bottom = middle - 1;
                    const float top = middle + 1;
                    const Floats *moment = halves[h].moment, *total = halves[h].total;
                    products[h][down] = moment[16] * top - (moment[low] + moment[high]);
                    squares[h][down] = total[16] * top * top +
                                       total[low] * (bottom * bottom - middle * middle) +
                                       total[high] * (middle * middle - top * top);
                }
            for (int shifts = 0; shifts < 4; shifts++) {
                Floats product = products[0][shifts >> 1] + products[1][shifts & 1];
                Floats square = squares[0][shifts >> 1] + squares[1][shifts & 1];
                try_split(&best, product, square, split_choice(low, high, shifts));
            }
        }
    return best;
}

// What level 0 stands for.
INLINE Floats bottom_value(Mask is_shifted_down) {
    return pick(is_shifted_down, floats(-1 - SHIFT), floats(-1 + SHIFT));
}

// Adds tuple k's terms to the two sums whose ratio is the best scale, for values times `gain`.
INLINE void add_ternary_terms(
    const Floats *x, const Floats *weight, const TernaryFit *fit, int k, Floats gain,
    Floats *product, Floats *square
) {
    for (int i = 0, at = 8 * k; i < 8; i++, at++) {
        Floats level = level_value(lattice_shape(IQ1_S), fit->points[k], i, 1, 0);
        Floats value = (level + bottom_value(fit->is_shifted_down[k])) * gain;
        *product += weight[at] * value * x[at];
        *square += weighted_square(weight[at], value);
    }
}

INLINE Rounding pattern_of_split(Tuple tuple, const Ints *ranks, Split split, Floats bottom) {
    Ints low = split.choice >> 16, high = split.choice >> 8 & 0xff;
    Mask is_mirrored = split.scale < 0;
    Rounding rounding = {0};
    for (int i = 7; i >= 0; i--) {
        Ints level = 2 + (ranks[i] < low) + (ranks[i] < high);
        level = pick_ints(is_mirrored, 2 - level, level);
        rounding.pattern = 3 * rounding.pattern + level;
        Floats gaps[3];  // which must widen with each step away from the weight's own level
        for (int n = 0; n < 3; n++)
            gaps[n] = magnitude(magnitude(split.scale) * (bottom + (float)n) - tuple.x[i]);
        for (int n = 0; n < 2; n++)
            rounding.needs_full_list |=
                pick_ints(level > n, gaps[n] < gaps[n + 1], gaps[n + 1] < gaps[n]);
    }
    return rounding;
}

// The second step: the points for that split, and then the scale that suits those points.
INLINE TernaryFit choose_ternary_points(
    const Lattice *lattice, const Floats *x, const Floats *weight, const Ints *ranks, int count,
    Split split, Mask is_live
) {
    TernaryFit fit = {.scale = magnitude(split.scale)};
    Floats product = {0}, square = {0};
    Mask was_off_grid = {0};
    for (int k = 0; k < count / 8; k++) {
        const Tuple tuple = {lattice_shape(IQ1_S), lattice, x + 8 * k, weight + 8 * k};
        fit.is_shifted_down[k] =
            is_live & (((split.choice & (k ? 1 : 2)) != 0) ^ (split.scale < 0));
        Floats bottom = bottom_value(fit.is_shifted_down[k]);
        Rounding rounding = pattern_of_split(tuple, ranks + 8 * k, split, bottom);
        was_off_grid |= is_off_grid(lattice, rounding.pattern);
        fit.points[k] = is_live & best_point(tuple, rounding, fit.scale, bottom, is_live);
        add_ternary_terms(x, weight, &fit, k, floats(1), &product, &square);
    }
    fit.scale = pick(was_off_grid & (product > 0) & (square > 0), product / square, fit.scale);
    fit.scale = pick(is_live, fit.scale, floats(0));
    return fit;
}

INLINE TernaryFit fit_ternary(
    Type type, const Lattice *lattice, const Floats *x, const Floats *weight
) {
    const int count = type == IQ1_S ? 32 : 16;
    const float negligible = type == IQ1_S ? 1e-12f : 1e-7f;
    Ints ranks[32];
    rank(x, count, ranks);
    Split split =
        type == IQ1_S ? choose_iq1_s_scale(x, weight, ranks) : choose_iq1_m_scale(x, weight, ranks);
    Mask is_live = (largest_magnitude(x, count) >= negligible) & (split.choice >= 0);
    return choose_ternary_points(lattice, x, weight, ranks, count, split, is_live);
}
