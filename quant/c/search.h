// The searches for the scale, and the offset, with which a group of weights loses least.
#pragma once

#include "vector.h"

#define NEGLIGIBLE 1e-15f

// The value of the largest magnitude. The first wins a tie.
INLINE Floats extreme(const Floats *x, int count) {
    Floats found = {0};
    for (int i = 0; i < count; i++) found = pick(magnitude(x[i]) > magnitude(found), x[i], found);
    return found;
}

INLINE Floats largest(const Floats *x, int count) {
    Floats found = {0};
    for (int i = 0; i < count; i++) found = greater(x[i], found);
    return found;
}

INLINE Floats add_squares(Floats sum, const Floats *x, int count) {
    for (int i = 0; i < count; i++) sum += x[i] * x[i];
    return sum;
}

// A scale alone: x is about scale * level, with levels from -half to half - 1.

typedef struct {
    Floats scale;
    Floats inverse;  // that gave the levels
    Mask is_zero;
} Symmetric;

INLINE Floats symmetric_level(Floats scaled, int half) {
    return rounded(greater(lesser(scaled, floats(half - 1)), floats(-half)));
}

INLINE Symmetric fit_symmetric(const Floats *x, const Floats *weight, int count, int half) {
    Floats peak = extreme(x, count), weighted[32], best = {0};
    Symmetric fit = {.is_zero = magnitude(peak) < NEGLIGIBLE};
    for (int i = 0; i < count; i++) weighted[i] = weight[i] * x[i];
    for (int attempt = 0; attempt < 19; attempt++) {
        int nudge = attempt == 0 ? 0 : attempt < 10 ? attempt - 10 : attempt - 9;
        Floats inverse = -(half + 0.1f * nudge) / peak, product = {0}, square = {0};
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
            Floats level = to_floats(clamp(nearest(x[i] * new_square / new_product), -half, half - 1));
            Mask wins = (new_product > 0) & (level != levels[i]);
            if (!any(wins)) continue;  // as is usual, and then the next level need not wait
            new_product += weight * x[i] * level;
            new_square += weight * level * level;
            wins &= (new_square > 0) & (new_product * new_product * square > product * product * new_square);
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

// A scale and an offset: x is about scale * level - offset, with levels from 0 to top.

typedef struct {
    int count, top;
    float first_nudge, nudge;
    int attempts;
    bool absolute;   // the error is not squared
    bool saturates;  // ggml's search under an imatrix clamps a level before it rounds it
} AffineSearch;

INLINE AffineSearch search_under_imatrix(int count, int top) {
    return (AffineSearch){count, top, -0.9f, 0.05f, 37, .saturates = true};
}

typedef struct {
    Floats scale, offset;
    Floats inverse, origin;  // that gave the levels
    Mask is_flat, was_improved;
} Affine;

INLINE Floats affine_level(Floats scaled, int top, bool saturates) {
    if (saturates) return rounded(lesser(greater(scaled, floats(0)), floats(top)));
    return to_floats(clamp(nearest(scaled), 0, top));
}

INLINE Floats loss(Floats difference, bool absolute) {
    return absolute ? magnitude(difference) : difference * difference;
}

// Each sum waits for its last addition, so `groups` neighbours (1 or 2) are searched side by side.
INLINE void fit_affine(
    AffineSearch search, int groups, const Floats *x, const Floats *weight, Affine *fits
) {
    const int count = search.count, top = search.top;
    Floats low[2], high[2], total[2], moment[2], least[2], levels[2 * 32];
    for (int g = 0; g < groups; g++) {
        const Floats *own = x + g * count, *w = weight + g * count;
        low[g] = high[g] = own[0];
        total[g] = w[0], moment[g] = w[0] * own[0];
        for (int i = 1; i < count; i++) {
            low[g] = lesser(own[i], low[g]), high[g] = greater(own[i], high[g]);
            total[g] += w[i], moment[g] += w[i] * own[i];
        }
        low[g] = pick(low[g] > 0, floats(0), low[g]);
        Floats inverse = (float)top / (high[g] - low[g]), scale = 1 / inverse;
        least[g] = floats(0);
        for (int i = 0; i < count; i++) {
            Floats level = affine_level(inverse * (own[i] - low[g]), top, false);
            least[g] += w[i] * loss(scale * level + low[g] - own[i], search.absolute);
        }
        fits[g] = (Affine){.scale = scale, .inverse = inverse, .origin = low[g]};
        fits[g].is_flat = high[g] == low[g];
    }
    for (int attempt = 0; attempt < search.attempts; attempt++) {
        Floats inverse[2], sum[2] = {0}, square[2] = {0}, product[2] = {0};
        Floats scale[2], base[2], error[2] = {0};
        Mask is_solvable[2];
        for (int g = 0; g < groups; g++)
            inverse[g] = (search.first_nudge + search.nudge * attempt + top) / (high[g] - low[g]);
        for (int i = 0; i < count; i++)
            for (int g = 0, at = i; g < groups; g++, at += count) {
                levels[at] = affine_level(inverse[g] * (x[at] - low[g]), top, search.saturates);
                Floats weighted = weight[at] * levels[at];
                sum[g] += weighted;
                square[g] += weighted * levels[at];
                product[g] += weighted * x[at];
            }
        for (int g = 0; g < groups; g++) {  // weighted least squares, with the base at most 0
            Floats determinant = total[g] * square[g] - sum[g] * sum[g];
            is_solvable[g] = (determinant > 0) & ~fits[g].is_flat;
            scale[g] = (total[g] * product[g] - moment[g] * sum[g]) / determinant;
            base[g] = (square[g] * moment[g] - sum[g] * product[g]) / determinant;
            scale[g] = pick(base[g] > 0, product[g] / square[g], scale[g]);
            base[g] = pick(base[g] > 0, floats(0), base[g]);
        }
        for (int i = 0; i < count; i++)
            for (int g = 0, at = i; g < groups; g++, at += count)
                error[g] += weight[at] * loss(scale[g] * levels[at] + base[g] - x[at], search.absolute);
        for (int g = 0; g < groups; g++) {
            Mask wins = is_solvable[g] & (error[g] < least[g]);
            fits[g].was_improved |= wins;
            fits[g].scale = pick(wins, scale[g], fits[g].scale);
            fits[g].inverse = pick(wins, inverse[g], fits[g].inverse);
            fits[g].origin = pick(wins, low[g], fits[g].origin);
            least[g] = pick(wins, error[g], least[g]);
            low[g] = pick(wins, base[g], low[g]);
        }
    }
    for (int g = 0; g < groups; g++) {
        fits[g].scale = pick(fits[g].is_flat, floats(0), fits[g].scale);
        fits[g].offset = -low[g];
    }
}

INLINE Ints affine_code(AffineSearch search, const Affine *fit, Floats x) {
    Floats scaled = fit->inverse * (x - fit->origin);
    Floats first = affine_level(scaled, search.top, false);
    Floats later = affine_level(scaled, search.top, search.saturates);
    return ~fit->is_flat & truncated(pick(fit->was_improved, later, first));
}

// One scale for the scales, or the offsets, of a block's groups. Codes wrap at a byte.
INLINE Floats fit_positive(const Floats *x, const Floats *weight, int count, int top, Ints *codes) {
    Floats peak = largest(x, count), chosen = {0}, least = {0}, product = {0}, square = {0};
    for (int attempt = 0; attempt < 9; attempt++) {
        int nudge = attempt == 0 ? 0 : attempt < 5 ? attempt - 5 : attempt - 4;
        Floats inverse = (0.1f * nudge + top) / peak, scale = 1 / inverse, error = {0};
        for (int i = 0; i < count; i++) {
            Ints code = nearest(inverse * x[i]);
            code = attempt == 0 ? code & 0xff : lesser_ints(code, ints(top));
            Floats difference = x[i] - scale * to_floats(code);
            error += weight[i] * difference * difference;
        }
        Mask wins = attempt == 0 ? ints(-1) : error < least;
        chosen = pick(wins, inverse, chosen), least = pick(wins, error, least);
    }
    for (int i = 0; i < count; i++) {
        Ints code = lesser_ints(nearest(chosen * x[i]), ints(top));
        product += weight[i] * x[i] * to_floats(code);
        square += weight[i] * to_floats(code) * to_floats(code);
        codes[i] = code & 0xff;
    }
    for (int round = 0; round < 5; round++) {  // move one code at a time while that helps
        Mask changed = {0};
        for (int i = 0; i < count; i++) {
            Floats old = to_floats(codes[i]);
            Floats new_product = product - weight[i] * x[i] * old;
            Floats new_square = square - weight[i] * old * old;
            Ints code = lesser_ints(nearest(x[i] * new_square / new_product), ints(top));
            Mask wins = (new_product > 0) & (new_square > 0) & (code != codes[i]);
            new_product += weight[i] * x[i] * to_floats(code);
            new_square += weight[i] * to_floats(code) * to_floats(code);
            wins &= new_product * new_product * square > product * product * new_square;
            codes[i] = pick_ints(wins, code & 0xff, codes[i]);
            product = pick(wins, new_product, product), square = pick(wins, new_square, square);
            changed |= wins;
        }
        if (!any(changed)) break;
    }
    Mask is_zero = peak < NEGLIGIBLE;
    for (int i = 0; i < count; i++) codes[i] &= ~is_zero;
    return pick(~is_zero & (square > 0), product / square, floats(0));
}

// The unit of which each scale is about 2 * multiple + 1, with multiples from 0 to top.
INLINE Floats odd_multiples(const Floats *scales, int count, int top, Ints *multiples) {
    Floats unit = largest(scales, count) / (float)(2 * top + 1), inverse = 1 / unit;
    for (int g = 0; g < count; g++) multiples[g] = clamp(nearest(0.5f * (inverse * scales[g] - 1)), 0, top);
    return unit;
}
