// The search among a pattern's neighbours for the grid point that loses least, at one scale.
#pragma once

#include "lattice.h"
#include "transpose.h"
#include "vector.h"

// The four or eight weights that share a point, and what each one's error counts for.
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

INLINE Tuple later_tuple(Tuple tuple, int steps) {
    tuple.x += steps * tuple.shape.dimensions, tuple.weight += steps * tuple.shape.dimensions;
    return tuple;
}

INLINE Mask is_off_grid(const Lattice *lattice, Ints pattern) {
    return gather(lattice->point_at, pattern) == OFF_GRID;
}

// gain * level + offset, for the level that a point gives weight i.
INLINE Floats level_value(LatticeShape shape, Ints point, int i, float gain, float offset) {
    const int mask = shape.levels == 3 ? 3 : 7;
    Ints bits = point >> i * (INDEX_SHIFT / shape.dimensions);
#if LANES == 4
    return gain * to_floats(bits & mask) + offset;
#else
    float values[8];
    for (int level = 0; level <= mask; level++) values[level] = gain * level + offset;
    return mask == 3 ? look_up_in_four(values, bits) : look_up(values, bits);
#endif
}

INLINE Floats weighted_square(Floats weight, Floats difference) {
    return weight * difference * difference;
}

// With three levels, a table of each weight's error at each pays. With eight, most would go unread.
INLINE bool has_error_table(LatticeShape shape) { return shape.levels == 3; }

// A level stands for step * (level + offset). Rows that are not `wanted` get any point.
INLINE Ints best_point(Tuple tuple, Rounding rounding, Floats step, Floats offset, Mask wanted) {
    const LatticeShape shape = tuple.shape;
    const Lattice *lattice = tuple.lattice;
    Floats errors[8][3], least = floats(__builtin_inff());
    for (int i = 0; has_error_table(shape) && i < 8; i++)
        for (int level = 0; level < 3; level++)
            errors[i][level] =
                weighted_square(tuple.weight[i], step * ((float)level + offset) - tuple.x[i]);

    // Each lane walks its own list, and reads on past the end until the longest is done.
    Ints list = (rounding.pattern + (rounding.needs_full_list & FULL_LIST)) & wanted;
    Ints start = gather(lattice->starts, list), left = gather(lattice->starts + 1, list) - start;
    Ints best = gather(lattice->neighbours, start);
    const void *lists[LANES];
    for (int row = 0; row < LANES; row++) lists[row] = lattice->neighbours + start[row];
    for (size_t at = 0; any(left > 0); at += 4 * sizeof(Point)) {
        Words points[4];
        load_four_columns(lists, at, points);
        for (int n = 0; n < 4; n++, left -= 1) {
            Ints point = (Ints)points[n];
            Floats error = {0}, term;
            for (int i = 0; i < shape.dimensions; i++) {
                if (has_error_table(shape)) {
                    term = pick_by_bit(point, 2 * i, errors[i][1], errors[i][0]);
                    term = pick_by_bit(point, 2 * i + 1, errors[i][2], term);
                } else {
                    Floats value = step * (level_value(shape, point, i, 1, 0) + offset);
                    term = weighted_square(tuple.weight[i], value - tuple.x[i]);
                }
                error = i ? error + term : term;
            }
            best = pick_ints((error < least) & (left > 0), point, best);
            least = lesser(error, least);
        }
    }
    return best;
}
