// The searches for one unit of which positive values, such as a block's scales, are multiples.
#pragma once

#include "sums.h"

// Returns the unit. The multiples, which are the codes, wrap at a byte.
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
            if (!any(wins)) continue;  // as is usual, and then the next code need not wait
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
    for (int g = 0; g < count; g++)
        multiples[g] = clamp(nearest(0.5f * (inverse * scales[g] - 1)), 0, top);
    return unit;
}
