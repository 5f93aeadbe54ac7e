// The same search as in neighbours.h, for many trial scales at once.
//
// Successive trials mostly round a tuple to the same pattern. So here the lanes are not rows but a
// run of such trials in one row, and they share one walk along the pattern's neighbours.
#pragma once

#include "neighbours.h"
#include "transpose.h"

enum { MOST_TRIALS = 31, MOST_TUPLES = 8 };
enum { PADDED_TRIALS = 32 + LANES };  // so that a whole vector fits from the last trial on

typedef struct {
    int count, tuples;
    Floats scales[MOST_TRIALS];  // at which a level stands for scale * (2 * level + 1)
    Rounding roundings[MOST_TUPLES][MOST_TRIALS];
    Ints points[MOST_TUPLES][MOST_TRIALS];  // what the search finds
} Trials;

// Up to LANES trials that round a tuple of one row to the same pattern, which is off the grid.
typedef struct {
    uint8_t tuple, row, first_trial, length;
    uint16_t list, next;
} Run;

// A loop whose length keeps changing ends in a mispredicted branch each time, which costs as much
// as several neighbours. So runs wait in a chain for each length of list, and go chain by chain.
enum { CHAINS = 48, NO_RUN = UINT16_MAX };

typedef struct {
    Run runs[MOST_TUPLES * MOST_TRIALS * LANES];
    int count;
    uint16_t heads[CHAINS];
} Queue;

// Looks up tuple k's patterns, and queues the runs of those that are off the grid.
INLINE void queue_runs(Queue *queue, const Lattice *lattice, Trials *trials, int k, Mask wanted) {
    const Rounding *roundings = trials->roundings[k];
    Ints lengths[MOST_TRIALS], lists[MOST_TRIALS], length = ints(1);
    Mask needs_full_list = {0};
    uint64_t starts[MOST_TRIALS * LANES / 64 + 1] = {0};  // bit trial * LANES + row
    for (int t = trials->count - 1; t >= 0; t--) {
        const Ints pattern = roundings[t].pattern;
        trials->points[k][t] = gather(lattice->point_at, pattern);
        needs_full_list |= roundings[t].needs_full_list;
        lengths[t] = length, lists[t] = pattern + (needs_full_list & FULL_LIST);
        Mask began_earlier = t ? (roundings[t - 1].pattern == pattern) & (length < LANES) : ints(0);
        Mask is_start = wanted & (trials->points[k][t] == OFF_GRID) & ~began_earlier;
        starts[t * LANES / 64] |= (uint64_t)lane_bits(is_start) << t * LANES % 64;
        length = (length & began_earlier) + 1, needs_full_list &= began_earlier;
    }
    int count = queue->count;
    for (int word = 0; 64 * word < trials->count * LANES; word++)
        for (uint64_t left = starts[word]; left; left &= left - 1) {
            const unsigned bit = 64 * word + __builtin_ctzll(left);
            const unsigned t = bit / LANES, row = bit % LANES, list = lists[t][row];
            const int start = lattice->starts[list], size = lattice->starts[list + 1] - start;
            uint16_t *head = &queue->heads[size < CHAINS ? size : 0];
            queue->runs[count] = (Run){k, row, t, lengths[t][row], list, *head};
            *head = count++;
            __builtin_prefetch(lattice->neighbours + start);
        }
    queue->count = count;
}

INLINE Floats at_level(const Floats *table, size_t level_times_gain) {
    const size_t bytes = level_times_gain * (sizeof(Floats) / LEVEL_GAIN);
    return *(const Floats *)((const char *)table + bytes);
}

// The best point for each lane's scale.
INLINE Ints search_run(Tuple tuple, Run run, Floats scale) {
    const LatticeShape shape = tuple.shape;
    const Lattice *lattice = tuple.lattice;
    Floats x[8], weight[8], values[8], errors[8][3], least = floats(__builtin_inff());
    for (int level = 0; level < shape.levels; level++)
        values[level] = scale * (float)(2 * level + 1);
    for (int i = 0; i < shape.dimensions; i++) {
        x[i] = floats(tuple.x[i][run.row]), weight[i] = floats(tuple.weight[i][run.row]);
        for (int level = 0; has_error_table(shape) && level < 3; level++)
            errors[i][level] = weighted_square(weight[i], values[level] - x[i]);
    }
    const Point *point = lattice->neighbours + lattice->starts[run.list];
    const Point *end = lattice->neighbours + lattice->starts[run.list + 1];
    Ints best = ints(*point);
    do {
        const uint8_t *levels = lattice->levels[index_of(point)];
        Floats error = {0};
        for (int i = 0; i < shape.dimensions; i++) {
            Floats term = has_error_table(shape)
                              ? at_level(errors[i], levels[i])
                              : weighted_square(weight[i], at_level(values, levels[i]) - x[i]);
            error = i ? error + term : term;
        }
        best = pick_ints(error < least, ints(*point), best), least = lesser(error, least);
    } while (++point < end);
    return best;
}

INLINE void turn_scales(const Trials *trials, float by_row[LANES][PADDED_TRIALS]) {
    void *rows[LANES];
    for (int row = 0; row < LANES; row++) rows[row] = by_row[row];
    for (int t = 0; t < trials->count + LANES - 1; t += 4) {
        Words columns[4];
        for (int i = 0; i < 4; i++)
            columns[i] = (Words)trials->scales[t + i < trials->count ? t + i : 0];
        store_four_columns(rows, t * sizeof(float), columns);
    }
}

INLINE void fill_in_points(Ints *points, int count, Point by_row[LANES][PADDED_TRIALS]) {
    const void *rows[LANES];
    for (int row = 0; row < LANES; row++) rows[row] = by_row[row];
    for (int t = 0; t < count; t += 4) {
        Words columns[4];
        load_four_columns(rows, t * sizeof(Point), columns);
        for (int i = 0; i < 4 && t + i < count; i++)
            points[t + i] = pick_ints(points[t + i] == OFF_GRID, (Ints)columns[i], points[t + i]);
    }
}

// Finds the points of the tuples from `first` on. Rows that are not `wanted` get any value.
INLINE void search_trials(Tuple first, Trials *trials, Mask wanted) {
    Queue queue;
    queue.count = 0;
    for (int chain = 0; chain < CHAINS; chain++) queue.heads[chain] = NO_RUN;
    for (int k = 0; k < trials->tuples; k++) queue_runs(&queue, first.lattice, trials, k, wanted);

    float scales[LANES][PADDED_TRIALS];
    Point found[MOST_TUPLES][LANES][PADDED_TRIALS];
    turn_scales(trials, scales);
    for (int chain = 0; chain < CHAINS; chain++)
        for (int n = queue.heads[chain]; n != NO_RUN; n = queue.runs[n].next) {
            const Run run = queue.runs[n];
            Point *place = &found[run.tuple][run.row][run.first_trial];
            Floats scale;
            memcpy(&scale, &scales[run.row][run.first_trial], sizeof scale);
            Ints best = search_run(later_tuple(first, run.tuple), run, scale), points;
            memcpy(&points, place, sizeof points);
            points = pick_ints(lane_numbers() < run.length, best, points);
            memcpy(place, &points, sizeof points);
        }
    for (int k = 0; k < trials->tuples; k++)
        fill_in_points(trials->points[k], trials->count, found[k]);
}
