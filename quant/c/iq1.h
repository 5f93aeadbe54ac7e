// IQ1_S and IQ1_M: grid points whose levels stand for -1, 0 and 1, all shifted up or down a little.
#pragma once

#include <float.h>

#include "block.h"
#include "neighbours.h"
#include "search.h"

#define SHIFT 0.125f

// In rising order, the weights before rank `low` get level 0, and those from rank `high` on level 2.
typedef struct {
    Floats scale, score;
    Ints choice;  // see split_choice, or -1 while none has been taken
} Split;

// `shifts` has a bit that is set for a shift down: bit 1 for the first tuple, bit 0 for the rest.
INLINE int split_choice(int low, int high, int shifts) { return low << 16 | high << 8 | shifts; }

typedef struct {
    Floats scale;
    Ints points[4];
    Mask is_shifted_down[4];
} TernaryFit;

// Equal weights keep their order, as in the merge sort that glibc's qsort is.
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

// Element r of each is the sum over the ranks below r, of the weights from `first` up to `end`.
typedef struct {
    Floats moment[33], total[33];
} RunningSums;

INLINE void sum_by_rank(
    const Floats *x, const Floats *weight, const Ints *ranks, int count, int first, int end, RunningSums *sums
) {
    for (int r = 0; r <= count; r++) sums->moment[r] = sums->total[r] = floats(0);
    for (int i = first; i < end; i++) {
        Floats moment = weight[i] * x[i];
        for (int row = 0; row < LANES; row++) {
            sums->moment[ranks[i][row] + 1][row] = moment[row];
            sums->total[ranks[i][row] + 1][row] = weight[i][row];
        }
    }
    for (int r = 1; r <= count; r++) sums->moment[r] += sums->moment[r - 1], sums->total[r] += sums->total[r - 1];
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
                Floats square = total[low] * bottom * bottom + (total[high] - total[low]) * middle * middle +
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
                for (int down = 0; down < 2; down++) {  // as if all were at the top, less the steps down
                    const float middle = down ? -SHIFT : SHIFT, bottom = middle - 1, top = middle + 1;
                    const Floats *moment = halves[h].moment, *total = halves[h].total;
                    products[h][down] = moment[16] * top - (moment[low] + moment[high]);
                    squares[h][down] = total[16] * top * top + total[low] * (bottom * bottom - middle * middle) +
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
    const Floats *x, const Floats *weight, const TernaryFit *fit, int k, Floats gain, Floats *product, Floats *square
) {
    for (int i = 0, at = 8 * k; i < 8; i++, at++) {
        Floats level = to_floats(LEVEL_OF(fit->points[k], i, lattice_shape(IQ1_S)));
        Floats value = (level + bottom_value(fit->is_shifted_down[k])) * gain;
        *product += weight[at] * value * x[at];
        *square += weight[at] * value * value;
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
        Floats gaps[3];
        for (int other = 0; other < 3; other++)
            gaps[other] = magnitude(magnitude(split.scale) * (bottom + (float)other) - tuple.x[i]);
        for (int step = 0; step < 2; step++)
            rounding.needs_full_list |= pick_ints(level > step, gaps[step] < gaps[step + 1], gaps[step + 1] < gaps[step]);
    }
    return rounding;
}

// The second step: the points for that split, and then the scale that suits those points.
INLINE TernaryFit choose_ternary_points(
    const Lattice *lattice, const Floats *x, const Floats *weight, const Ints *ranks, int count, Split split, Mask is_live
) {
    TernaryFit fit = {.scale = magnitude(split.scale)};
    Floats product = {0}, square = {0};
    Mask was_off_grid = {0};
    for (int k = 0; k < count / 8; k++) {
        const Tuple tuple = {lattice_shape(IQ1_S), lattice, x + 8 * k, weight + 8 * k};
        fit.is_shifted_down[k] = is_live & (((split.choice & (k ? 1 : 2)) != 0) ^ (split.scale < 0));
        Floats bottom = bottom_value(fit.is_shifted_down[k]);
        Rounding rounding = pattern_of_split(tuple, ranks + 8 * k, split, bottom);
        was_off_grid |= gather(lattice->point_at, rounding.pattern) == OFF_GRID;
        fit.points[k] = is_live & best_point(tuple, rounding, fit.scale, bottom, is_live);
        add_ternary_terms(x, weight, &fit, k, floats(1), &product, &square);
    }
    fit.scale = pick(was_off_grid & (product > 0) & (square > 0), product / square, fit.scale);
    fit.scale = pick(is_live, fit.scale, floats(0));
    return fit;
}

// Returns the unit. A group's scale is unit * (2 * multiple + 1).
INLINE Floats fit_ternary_block(const Block *block, Type type, Floats *weight, TernaryFit *fits, Ints *multiples, Mask *is_zero) {
    const int count = type == IQ1_S ? 32 : 16;
    if (block->importance) weigh_by_importance(block, 256, 2 * add_squares(floats(0), block->x, 256) / 256, weight);
    else for (int i = 0; i < 256; i++) weight[i] = block->x[i] * block->x[i];
    Floats scales[16];
    for (int g = 0; g < 256 / count; g++) {
        const Floats *x = block->x + g * count, *own = weight + g * count;
        Ints ranks[32];
        rank(x, count, ranks);
        Split split = type == IQ1_S ? choose_iq1_s_scale(x, own, ranks) : choose_iq1_m_scale(x, own, ranks);
        Mask is_live = (magnitude(extreme(x, count)) >= (type == IQ1_S ? 1e-12f : 1e-7f)) & (split.choice >= 0);
        fits[g] = choose_ternary_points(block->lattice, x, own, ranks, count, split, is_live);
        scales[g] = fits[g].scale;
    }
    *is_zero = largest(scales, 256 / count) == 0;
    return odd_multiples(scales, 256 / count, 7, multiples);
}

static void encode_iq1_s(const Block *block) {
    Floats weight[256];
    TernaryFit fits[8];
    Ints *bytes = block->bytes, multiples[8];
    Mask is_zero;
    put_f16(bytes, fit_ternary_block(block, IQ1_S, weight, fits, multiples, &is_zero) * 1.125f);
    for (int g = 0; g < 8; g++) {
        Ints high_bits = multiples[g] << 12 | (~is_zero & fits[g].is_shifted_down[0] & 0x8000);
        for (int k = 0; k < 4; k++) {
            Ints index = fits[g].points[k] >> INDEX_SHIFT;
            bytes[2 + 4 * g + k] = index, high_bits |= index >> 8 << 3 * k;
        }
        put_16_bits(bytes + 34 + 2 * g, high_bits);
    }
}

static void encode_iq1_m(const Block *block) {
    Floats weight[256], product = {0}, square = {0};
    TernaryFit fits[16];
    Ints *bytes = block->bytes, multiples[16], high_bits[32];
    Mask is_zero;
    Floats unit = fit_ternary_block(block, IQ1_M, weight, fits, multiples, &is_zero);
    for (int g = 0; g < 16; g++)
        for (int k = 0; k < 2; k++) {
            Floats gain = to_floats(2 * multiples[g] + 1);
            add_ternary_terms(block->x + 16 * g, weight + 16 * g, &fits[g], k, gain, &product, &square);
            Ints index = fits[g].points[k] >> INDEX_SHIFT;
            bytes[2 * g + k] = index;
            high_bits[2 * g + k] = index >> 8 | (~is_zero & fits[g].is_shifted_down[k] & 8);
        }
    put_in_order(bytes + 32, high_bits, 32, 4, 0);
    // The unit is fitted again to the whole block, and stored four bits above each four multiples.
    Ints unit_bits = ~is_zero & to_f16(pick(square > 0, product / square, unit) * 1.1125f);
    for (int part = 0; part < 4; part++) {
        Ints bits = (unit_bits >> 4 * part & 15) << 12;
        for (int i = 0; i < 4; i++) bits |= multiples[4 * part + i] << 3 * i;
        put_16_bits(bytes + 48 + 2 * part, bits);
    }
}
