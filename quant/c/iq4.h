// IQ4_NL and IQ4_XS, whose 16 levels are unevenly spaced:
// -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113.
#pragma once

#include "block.h"
#include "sums.h"

// The index of the nearest level, by bisection among the midpoints, and that level if wanted.
INLINE Ints uneven_code(Floats x, Floats *level) {
#if LANES == 4  // with no instruction for a look-up, counting all the midpoints is quicker
    static const float levels[16] = {
        -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
    };
    Ints code = ints(15), value = ints(113);
    for (int k = 0; k < 15; k++) {
        Mask is_below = x < 0.5f * (levels[k] + levels[k + 1]);
        code += is_below, value -= is_below & (int)(levels[k + 1] - levels[k]);
    }
    if (level) *level = to_floats(value);
    return code;
#else
    static const float midpoints[3][8] = {
        {-57, 45.5f},
        {-93.5f, -28.5f, 19, 79},
        {-115.5f, -74, -42, -16, 7, 31.5f, 61, 101},
    };
    static const float even[8] = {-127, -83, -49, -22, 1, 25, 53, 89};
    static const float odd[8] = {-104, -65, -35, -10, 13, 38, 69, 113};
    Mask is_below = x < -4.5f;
    Ints pair = is_below + 1;
    pair = 2 * pair + 1 + (x < pick(is_below, floats(midpoints[0][0]), floats(midpoints[0][1])));
    pair = 2 * pair + 1 + (x < look_up(midpoints[1], pair));
    is_below = x < look_up(midpoints[2], pair);
    if (level) *level = pick(is_below, look_up(even, pair), look_up(odd, pair));
    return 2 * pair + 1 + is_below;
#endif
}

INLINE Floats fit_uneven(const Floats *x, const Floats *weight) {
    Floats peak = extreme(x, 32), chosen = {0}, best = {0};
    for (int attempt = 0; attempt < 16; attempt++) {
        Floats inverse = attempt == 0 ? 1 / (peak / 127) : (float)(attempt - 8 - 127) / peak;
        Floats product = {0}, square = {0}, level;
        for (int i = 0; i < 32; i++) {
            uneven_code(inverse * x[i], &level);
            product += weight[i] * level * x[i];
            square += weight[i] * level * level;
        }
        Floats scale = pick(square > 0, product / square, floats(0));
        Mask wins = attempt == 0 ? ints(-1) : (square > 0) & (product * product > best * square);
        chosen = pick(wins, scale, chosen), best = pick(wins, scale * product, best);
    }
    return pick(magnitude(peak) < NEGLIGIBLE, floats(0), chosen);
}

INLINE void fit_uneven_groups(const Block *block, int count, Floats *scales) {
    Floats weight[256];
    if (block->importance)
        weigh_by_importance(
            block, count, add_squares(floats(0), block->x, count) * (2.f / count), weight
        );
    else
        for (int i = 0; i < count; i++) weight[i] = block->x[i] * block->x[i];
    for (int g = 0; g < count / 32; g++) scales[g] = fit_uneven(block->x + 32 * g, weight + 32 * g);
}

INLINE void put_uneven(Ints *bytes, const Floats *x, Floats scale) {
    Floats inverse = inverse_or_zero(scale);
    Ints codes[32];
    for (int i = 0; i < 32; i++) codes[i] = uneven_code(inverse * x[i], NULL);
    put_bits(bytes, codes, 16, 4, 0);
}

static void encode_iq4_nl(const Block *block) {
    Floats scale;
    fit_uneven_groups(block, 32, &scale);
    put_f16(block->bytes, scale);
    put_uneven(block->bytes + 2, block->x, scale);
}

static void encode_iq4_xs(const Block *block) {
    Floats scales[8];
    Ints codes[8], *bytes = block->bytes;
    fit_uneven_groups(block, 256, scales);
    Floats unit = -extreme(scales, 8) / 32, inverse = inverse_or_zero(unit);
    put_f16(bytes, unit);
    for (int g = 0; g < 8; g++) {
        Ints multiple = clamp(nearest(inverse * scales[g]), -32, 31);
        put_uneven(bytes + 8 + 16 * g, block->x + 32 * g, unit * to_floats(multiple));
        codes[g] = multiple + 32;
    }
    put_in_order(bytes + 2, codes, 8, 2, 4);
    put_in_order(bytes + 4, codes, 8, 4, 0);
}
