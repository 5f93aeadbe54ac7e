// Round a group of columns with error feedback, under each of several scales, and keep the best.
// Each lane is another row. Unlike the encoders, this has no bytes of ggml's to match.
#pragma once

#include <float.h>

#include "iq4.h"
#include "kernels.h"
#include "vector.h"

enum { MOST_HALVES = 81, POINT_BITS = 10 };

// What each pattern of half a point's magnitudes would cost. The first magnitude is the low digit.
INLINE void cost_halves(const Alphabet *grid, const Floats *x, const float *costs, Floats *table) {
    table[0] = floats(0);
    for (int i = 0, filled = 1; i < grid->dimensions / 2; i++, filled *= grid->magnitude_count)
        for (int digit = grid->magnitude_count - 1; digit >= 0; digit--) {
            Floats miss = x[i] - grid->magnitudes[digit], cost = costs[i] * miss * miss;
            for (int n = 0; n < filled; n++) table[digit * filled + n] = table[n] + cost;
        }
}

// A positive float compares as its bits do, so the point's index can ride in the lowest of them.
INLINE void nearest_point(const Alphabet *grid, const Floats *x, const float *costs,
                          Floats *level) {
    const int half = grid->dimensions / 2;
    Floats first[MOST_HALVES], second[MOST_HALVES];
    cost_halves(grid, x, costs, first);
    cost_halves(grid, x + half, costs + half, second);
    Ints least = ints(INT32_MAX);
#pragma GCC unroll 4
    for (int point = 0; point < grid->point_count; point++) {
        Ints cost = (Ints)(first[grid->halves[2 * point]] + second[grid->halves[2 * point + 1]]);
        least = lesser_ints(least, (cost & -(1 << POINT_BITS)) | point);
    }
    for (int lane = 0; lane < LANES; lane++) {
        const float *point = grid->points + (least[lane] & ((1 << POINT_BITS) - 1)) * 2 * half;
        for (int i = 0; i < 2 * half; i++) level[i][lane] = point[i];
    }
}

// Eight weights. Where a type stores seven signs, the weight that minds least takes the wrong one.
static void nearest_on_grid(const Alphabet *grid, const Floats *x, const float *costs,
                            Floats *level) {
    Ints signs[8], is_odd = {0}, cheapest = {0};
    Floats least = floats(FLT_MAX), positive[8];
    for (int i = 0; i < 8; i++) {
        signs[i] = (Ints)x[i] & INT32_MIN, is_odd ^= signs[i] >> 31;
        Floats cost = costs[i] * magnitude(x[i]);
        cheapest = pick_ints(cost < least, ints(i), cheapest), least = lesser(cost, least);
    }
    for (int i = 0; i < 8; i++) {
        if (grid->has_even_signs) signs[i] ^= is_odd & (cheapest == i) & INT32_MIN;
        positive[i] = (Floats)((Ints)x[i] ^ signs[i]);
    }
    for (int i = 0; i < 8; i += grid->dimensions)
        nearest_point(grid, positive + i, costs + i, level + i);
    for (int i = 0; i < 8; i++) level[i] = (Floats)((Ints)level[i] ^ signs[i]);
}

INLINE Floats nearest_level(const Alphabet *alphabet, Spacing spacing, Floats x) {
    Floats level;
    if (spacing == UNEVEN) uneven_code(x, &level);
    else level = rounded(lesser(greater(x, floats(alphabet->lowest)), floats(alphabet->highest)));
    return level;
}

typedef struct {
    Floats scale, offset, loss, levels[MOST_COLUMNS];
} Attempt;

// Each column waits for the one before it, so `count` attempts run side by side to fill the time.
INLINE void attempt(const Group *group, Spacing spacing, const Floats *x, int count, Attempt *all) {
    const int step = spacing == GRID ? 8 : 1;
    Floats errors[SIDE_BY_SIDE][MOST_COLUMNS], inverse[SIDE_BY_SIDE];
    for (int a = 0; a < count; a++)
        inverse[a] = inverse_or_zero(all[a].scale), all[a].loss = floats(0);
    for (int first = 0; first < group->columns; first += step) {
        Floats wanted[SIDE_BY_SIDE][8];
        for (int i = 0; i < step; i++) {
            const float *shares = group->feedback + (first + i) * group->columns;
            for (int a = 0; a < count; a++) wanted[a][i] = x[first + i];
            for (int j = 0; j < first; j++)
                for (int a = 0; a < count; a++) wanted[a][i] += shares[j] * errors[a][j];
        }
        for (int a = 0; a < count; a++) {
            Floats scaled[8], *level = all[a].levels + first;
            for (int i = 0; i < step; i++) scaled[i] = (wanted[a][i] + all[a].offset) * inverse[a];
            if (spacing == GRID)
                nearest_on_grid(&group->alphabet, scaled, group->costs + first, level);
            else *level = nearest_level(&group->alphabet, spacing, *scaled);
            for (int i = 0; i < step; i++) {
                Floats value = level[i] * all[a].scale - all[a].offset, miss = wanted[a][i] - value;
                errors[a][first + i] = x[first + i] - value;
                all[a].loss += group->costs[first + i] * miss * miss;
            }
        }
    }
}

INLINE Floats load(const float *from) {
    Floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void round_rows(const Group *group, Spacing spacing, size_t row) {
    const int count = spacing == GRID ? 1 : SIDE_BY_SIDE;
    Floats x[MOST_COLUMNS], levels[MOST_COLUMNS] = {0}, least = {0};
    Ints chosen = {0};
    for (int i = 0; i < group->columns; i++) x[i] = load(group->targets + i * group->rows + row);
    for (int first = 0; first < group->attempts; first += count) {
        Attempt all[SIDE_BY_SIDE];
        for (int a = 0; a < count; a++) {  // spare attempts repeat one
            size_t at = (first + a < group->attempts ? first + a : first) * group->rows + row;
            all[a].scale = load(group->scales + at), all[a].offset = load(group->offsets + at);
        }
        attempt(group, spacing, x, count, all);
        for (int a = 0; a < count; a++) {
            Mask wins = first + a == 0 ? ints(-1) : all[a].loss < least;
            if (!any(wins)) continue;
            least = pick(wins, all[a].loss, least);
            chosen = pick_ints(wins, ints(first + a), chosen);
            for (int i = 0; i < group->columns; i++)
                levels[i] = pick(wins, all[a].levels[i], levels[i]);
        }
    }
    memcpy(group->chosen + row, &chosen, sizeof chosen);
    for (int i = 0; i < group->columns; i++)
        memcpy(group->levels + i * group->rows + row, levels + i, sizeof *levels);
}

void ROUND(const Group *group) {
    for (size_t row = 0; row < group->rows; row += LANES)
        switch (group->alphabet.spacing) {  // so that each is compiled for its own spacing
        case EVEN: round_rows(group, EVEN, row); break;
        case UNEVEN: round_rows(group, UNEVEN, row); break;
        case GRID: round_rows(group, GRID, row);
        }
}
