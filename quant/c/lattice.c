// Builds the tables of lattice.h.
#include "lattice.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    LatticeShape shape;
    Point points[MOST_POINTS];
    uint32_t tallies[MOST_POINTS];
    uint8_t squares[8][8][MOST_POINTS];  // by dimension, from each level to each point
} Grid;

typedef struct {
    Point *points;
    size_t count, room;
} List;

// Each level as that many set bits. The exclusive or of two has a bit for each step between them.
static uint32_t tally(LatticeShape shape, const unsigned char *levels) {
    uint32_t bits = 0;
    for (int i = 0; i < shape.dimensions; i++) bits = bits << shape.levels | ((1 << levels[i]) - 1);
    return bits;
}

static void fill_grid(Grid *grid, LatticeShape shape, const unsigned char *levels) {
    grid->shape = shape;
    for (int n = 0; n < shape.points; n++, levels += shape.dimensions) {
        grid->points[n] = n << INDEX_SHIFT;
        grid->tallies[n] = tally(shape, levels);
        for (int i = 0; i < shape.dimensions; i++) {
            grid->points[n] |= levels[i] << i * (INDEX_SHIFT / shape.dimensions);
            for (int level = 0; level < shape.levels; level++)
                grid->squares[i][level][n] = (level - levels[i]) * (level - levels[i]);
        }
    }
}

// Writes the neighbours' indices, by distance and then by index, and returns their number.
// A pattern that is on the grid finds its own point alone.
static int find_neighbours(const Grid *grid, const unsigned char *levels, int *indices) {
    const LatticeShape shape = grid->shape;
    uint8_t distances[MOST_POINTS] = {0};
    for (int i = 0; i < shape.dimensions; i++)
        for (int n = 0; n < shape.points; n++) distances[n] += grid->squares[i][levels[i]][n];
    const uint8_t *end = distances + shape.points;
    int count = 0;
    for (int distance = 0, shells = 0; distance <= UINT8_MAX && shells < shape.shells; distance++) {
        const int before = count;
        for (const uint8_t *at = distances; (at = memchr(at, distance, end - at)); at++)
            indices[count++] = at - distances;
        if (distance == 0 && count) break;
        shells += count > before;
    }
    return count;
}

// Keeps only the shortlist in `indices`, and returns its length.
static int shorten(const Grid *grid, uint32_t pattern_tally, int *indices, int count) {
    uint32_t kept_steps[MOST_POINTS];
    int kept = 0;
    for (int n = 0; n < count; n++) {
        const uint32_t steps = grid->tallies[indices[n]] ^ pattern_tally;
        int between = 0;
        for (int k = 0; k < kept; k++) between += (kept_steps[k] & ~steps) == 0;
        if (!between) kept_steps[kept] = steps, indices[kept++] = indices[n];
    }
    return kept;
}

static bool make_room(List *list, size_t more) {
    if (list->count + more <= list->room) return true;
    const size_t room = 2 * list->count + more;
    Point *points = realloc(list->points, room * sizeof(Point));
    if (points) list->points = points, list->room = room;
    return points;
}

static bool append(List *list, const Grid *grid, const int *indices, int count) {
    if (!make_room(list, count)) return false;
    for (int n = 0; n < count; n++) list->points[list->count++] = grid->points[indices[n]];
    return true;
}

// The full lists go after all the shortlists, which are read far more often and so share a cache.
static bool fill_lists(Lattice *lattice, const Grid *grid, List *shortlists, List *full) {
    const LatticeShape shape = grid->shape;
    for (int pattern = 0; pattern < MOST_PATTERNS; pattern++) {
        lattice->starts[pattern] = shortlists->count;
        lattice->starts[FULL_LIST + pattern] = full->count;
        unsigned char levels[8];
        int rest = pattern, indices[MOST_POINTS];
        for (int i = 0; i < shape.dimensions; i++)
            levels[i] = rest % shape.levels, rest /= shape.levels;
        if (rest) continue;  // IQ3 has fewer patterns
        const uint32_t own_tally = tally(shape, levels);
        int count = find_neighbours(grid, levels, indices);
        const bool is_on_grid = grid->tallies[indices[0]] == own_tally;
        lattice->point_at[pattern] = is_on_grid ? grid->points[indices[0]] : OFF_GRID;
        if (!append(full, grid, indices, count)) return false;
        count = shorten(grid, own_tally, indices, count);
        if (!append(shortlists, grid, indices, count)) return false;
    }
    lattice->starts[2 * MOST_PATTERNS] = full->count;
    for (int n = FULL_LIST; n <= 2 * MOST_PATTERNS; n++) lattice->starts[n] += shortlists->count;
    if (!make_room(shortlists, full->count + MOST_POINTS)) return false;
    Point *end = shortlists->points + shortlists->count;
    memcpy(end, full->points, full->count * sizeof(Point));
    memset(end + full->count, 0, MOST_POINTS * sizeof(Point));
    return true;
}

bool is_grid(int type, const unsigned char *levels, size_t size) {
    const LatticeShape shape = lattice_shape(type);
    for (size_t i = 0; i < size; i++)
        if (levels[i] >= shape.levels) return false;
    return size && size == (size_t)shape.points * shape.dimensions;
}

Lattice *new_lattice(Type type, const unsigned char *levels) {
    const LatticeShape shape = lattice_shape(type);
    Lattice *lattice = calloc(1, sizeof(Lattice));
    Grid *grid = malloc(sizeof(Grid));
    List lists = {0}, full = {0};
    if (grid) fill_grid(grid, shape, levels);
    if (lattice && grid && fill_lists(lattice, grid, &lists, &full)) {
        for (int n = 0; n < shape.points; n++)
            for (int i = 0; i < shape.dimensions; i++)
                lattice->levels[n][i] = LEVEL_GAIN * *levels++;
        lattice->type = type, lattice->neighbours = lists.points;
    } else {
        free(lists.points), free(lattice);
        lattice = NULL;
    }
    free(full.points), free(grid);
    return lattice;
}

void free_lattice(Lattice *lattice) {
    free(lattice->neighbours);
    free(lattice);
}
