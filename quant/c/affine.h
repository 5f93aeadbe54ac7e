// The search for a scale and an offset: x is about scale * level - offset, for levels 0 to top.
#pragma once

#include "sums.h"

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

// Each is weighted. The products are of level and x.
typedef struct {
    Floats levels, squares, products;
} LevelSums;

// Unless a value `may_wrap`, both of ggml's ways to round give what a quicker third does.
INLINE void round_groups(
    AffineSearch search, int groups, const Floats *x, const Floats *weight, const Floats *origin,
    const Floats *inverse, bool may_wrap, Floats *levels, LevelSums *sums
) {
#pragma GCC unroll 4
    for (int i = 0; i < search.count; i++)
        for (int g = 0, at = i; g < groups; g++, at += search.count) {
            Floats scaled = inverse[g] * (x[at] - origin[g]);
            levels[at] = may_wrap ? affine_level(scaled, search.top, search.saturates)
                                  : rounded(from_zero_to(search.top, scaled));
            Floats weighted = weight[at] * levels[at];
            sums[g].levels += weighted;
            sums[g].squares += weighted * levels[at];
            sums[g].products += weighted * x[at];
        }
}

// Each sum waits for its last addition, so `groups` neighbours (1 or 2) are searched side by side.
INLINE void fit_affine(
    AffineSearch search, int groups, const Floats *x, const Floats *weight, Affine *fits
) {
    const int count = search.count, top = search.top;
    Floats low[2], high[2], reach[2], total[2], moment[2], least[2], levels[2 * 32];
    for (int g = 0; g < groups; g++) {
        const Floats *own = x + g * count, *w = weight + g * count;
        low[g] = high[g] = own[0];
        total[g] = w[0], moment[g] = w[0] * own[0];
        for (int i = 1; i < count; i++) {
            low[g] = lesser(own[i], low[g]), high[g] = greater(own[i], high[g]);
            total[g] += w[i], moment[g] += w[i] * own[i];
        }
        low[g] = pick(low[g] > 0, floats(0), low[g]);
        reach[g] = greater(high[g], -low[g]);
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
        Floats inverse[2], scale[2], base[2], error[2] = {0};
        LevelSums sums[2] = {0};
        Mask is_solvable[2];
        Mask may_wrap = {0};
        for (int g = 0; g < groups; g++) {
            inverse[g] = (search.first_nudge + search.nudge * attempt + top) / (high[g] - low[g]);
            Floats farthest = magnitude(inverse[g]) * (reach[g] - low[g]);
            may_wrap |= ~fits[g].is_flat & ~(farthest < WRAPS / 2);
        }
        if (any(may_wrap))
            round_groups(search, groups, x, weight, low, inverse, true, levels, sums);
        else
            round_groups(search, groups, x, weight, low, inverse, false, levels, sums);
        for (int g = 0; g < groups; g++) {  // weighted least squares, with the base at most 0
            const Floats sum = sums[g].levels, square = sums[g].squares, product = sums[g].products;
            Floats determinant = total[g] * square - sum * sum;
            is_solvable[g] = (determinant > 0) & ~fits[g].is_flat;
            scale[g] = (total[g] * product - moment[g] * sum) / determinant;
            base[g] = (square * moment[g] - sum * product) / determinant;
            scale[g] = pick(base[g] > 0, product / square, scale[g]);
            base[g] = pick(base[g] > 0, floats(0), base[g]);
        }
#pragma GCC unroll 4
        for (int i = 0; i < count; i++)
            for (int g = 0, at = i; g < groups; g++, at += count)
                error[g] +=
                    weight[at] * loss(scale[g] * levels[at] + base[g] - x[at], search.absolute);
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
