// The searches for a scale alone: x is about scale * level, with levels from -half to half - 1.
#pragma once

#include "sums.h"

typedef struct {
    Floats scale;
    Floats inverse;  // that gave the levels
    Mask is_zero;
} Symmetric;

INLINE Floats symmetric_level(Floats scaled, int half) {
    return rounded(greater(at_most(scaled, half - 1), floats(-half)));
}

INLINE Symmetric fit_symmetric(const Floats *x, const Floats *weight, int count, int half) {
    Floats peak = extreme(x, count), weighted[32], best = {0};
    Symmetric fit = {.is_zero = magnitude(peak) < NEGLIGIBLE};
    for (int i = 0; i < count; i++) weighted[i] = weight[i] * x[i];
    for (int attempt = 0; attempt < 19; attempt++) {
        int nudge = attempt == 0 ? 0 : attempt < 10 ? attempt - 10 : attempt - 9;
        Floats inverse = -(half + 0.1f * nudge) / peak, product = {0}, square = {0};
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) {
            Floats level = symmetric_level(inverse * x[i], half);
            product += weighted[i] * level;
            square += weight[i] * level * level;
        }
        Floats scale = pick(square != 0, product / square, floats(0));
        Mask wins = attempt == 0 ? ints(-1) : (square > 0) & (product * product > best * square);
        fit.scale = pick(wins, scale, fit.scale);
        fit.inverse = pick(wins, inverse, fit.inverse);
        best = pick(wins, scale * product, best);
    }
    fit.scale = pick(fit.is_zero, floats(0), fit.scale);
    return fit;
}

// As it is stored: from 0 up.
INLINE Ints symmetric_code(Symmetric fit, Floats x, int half) {
    return ~fit.is_zero & (truncated(symmetric_level(fit.inverse * x, half)) + half);
}

// Q3_K's search without an imatrix: from the plain rounding, move one level at a time while that
// helps. The levels that it ends on follow from no one scale, so it gives them too.
INLINE Floats fit_by_moves(const Floats *x, int count, int half, Ints *codes) {
    Floats peak = extreme(x, count), inverse = (float)-half / peak, product = {0}, square = {0};
    Floats levels[16];
    for (int i = 0; i < count; i++) {
        Floats weight = x[i] * x[i];
        levels[i] = symmetric_level(inverse * x[i], half);
        product += weight * x[i] * levels[i];
        square += weight * levels[i] * levels[i];
    }
    for (int round = 0; round < 5; round++) {
        bool has_changed = false;
        for (int i = 0; i < count; i++) {
            Floats weight = x[i] * x[i];
            Floats new_product = product - weight * x[i] * levels[i];
            Floats new_square = square - weight * levels[i] * levels[i];
            Floats level =
                to_floats(clamp(nearest(x[i] * new_square / new_product), -half, half - 1));
            Mask wins = (new_product > 0) & (level != levels[i]);
            if (!any(wins)) continue;  // as is usual, and then the next level need not wait
            new_product += weight * x[i] * level;
            new_square += weight * level * level;
            wins &= (new_square > 0) &
                    (new_product * new_product * square > product * product * new_square);
            levels[i] = pick(wins, level, levels[i]);
            product = pick(wins, new_product, product), square = pick(wins, new_square, square);
            has_changed |= any(wins);
        }
        if (!has_changed) break;
    }
    Mask is_zero = magnitude(peak) < NEGLIGIBLE;
    for (int i = 0; i < count; i++) codes[i] = ~is_zero & (truncated(levels[i]) + half);
    return pick(~is_zero & (square > 0), product / square, floats(0));
}
