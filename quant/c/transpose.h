// Between rows in memory and vectors with a lane for each row, four words of each row at a time.
//
// Those 16 bytes are a quarter. Every processor shuffles cheaply within one, so a vector takes its
// quarters from every fourth row, and no shuffle crosses between them.
#pragma once

#include "vector.h"

// In each quarter, word j of vector i changes places with word i of vector j.
INLINE void transpose_quarters(Words words[4]) {
    for (int round = 0; round < 2; round++) {
        Words a = words[0], b = words[1], c = words[2], d = words[3];
        words[0] = zip_low(a, c), words[1] = zip_high(a, c);
        words[2] = zip_low(b, d), words[3] = zip_high(b, d);
    }
}

// `at` counts bytes.
INLINE void load_four_columns(const void *const rows[LANES], size_t at, Words columns[4]) {
    for (int i = 0; i < 4; i++) columns[i] = load_quarters(rows + i, at);
    transpose_quarters(columns);
}

// This scrambles `columns`.
INLINE void store_four_columns(void *const rows[LANES], size_t at, Words columns[4]) {
    transpose_quarters(columns);
    for (int i = 0; i < 4; i++)
        for (int lane = 0; lane < LANES; lane += 4)
            memcpy(rows[lane + i] + at, (uint32_t *)&columns[i] + lane, 16);
}
