// The grids of IQ1, IQ2 and IQ3, with the tables that say where to look for a nearby point.
//
// These types store four or eight weights as one point of a grid. Rounding each weight gives a
// pattern of levels, and most patterns are not on the grid. For those, ggml tries the neighbours:
// the points at the first few distances from the pattern.
#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels.h"

typedef struct {
    int dimensions, levels;
    int points;
    int shells;  // how many distances a pattern's neighbours span
} LatticeShape;

// Zero for a type that has no grid.
static inline LatticeShape lattice_shape(int type) {
    switch (type) {
    case IQ1_S:
    case IQ1_M: return (LatticeShape){8, 3, 2048, 3};
    case IQ2_XXS: return (LatticeShape){8, 3, 256, 2};
    case IQ2_XS: return (LatticeShape){8, 3, 512, 2};
    case IQ2_S: return (LatticeShape){8, 3, 1024, 1};
    case IQ3_XXS: return (LatticeShape){4, 8, 256, 2};
    case IQ3_S: return (LatticeShape){4, 8, 512, 3};
    default: return (LatticeShape){0};
    }
}

// A pattern is a number whose digits are the levels, the first weight's lowest.
enum { MOST_PATTERNS = 3 * 3 * 3 * 3 * 3 * 3 * 3 * 3, MOST_POINTS = 2048 };

// The index in the grid, above 16 bits that the levels share equally, the first weight's lowest.
typedef int32_t Point;
enum { INDEX_SHIFT = 16, OFF_GRID = -1, LEVEL_GAIN = 8 };

// Loading the upper half alone saves a shift in the hottest loop.
static inline int index_of(const Point *point) {
    uint16_t halves[2];
    memcpy(halves, point, sizeof halves);
    return halves[1];
}

struct Lattice {
    // Each point's levels again, times LEVEL_GAIN so that one instruction indexes vectors by them.
    uint8_t levels[MOST_POINTS][8];
    Type type;
    Point point_at[MOST_PATTERNS];  // or OFF_GRID
    // List n is neighbours[starts[n]] up to neighbours[starts[n + 1]], in ggml's order. List
    // `pattern` is the shortlist, and list `FULL_LIST + pattern` has all the neighbours.
    //
    // The shortlist leaves out a neighbour if another lies between it and the pattern in every
    // dimension. So long as each weight's error grows with each step from its level in the pattern,
    // that other one comes earlier and is at least as good, even after rounding.
    int32_t starts[2 * MOST_PATTERNS + 1];
    Point *neighbours;  // with zeros at the end, so that MOST_POINTS can be read from any list
};
enum { FULL_LIST = MOST_PATTERNS };

// `levels` has a byte for each dimension of each point.
bool is_grid(int type, const unsigned char *levels, size_t size);
// NULL if there is no memory.
Lattice *new_lattice(Type type, const unsigned char *levels);
void free_lattice(Lattice *lattice);
