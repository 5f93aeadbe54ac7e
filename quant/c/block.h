// What an encoder is given: one block's weights, and room for its bytes. Each lane is another row.
#pragma once

#include "lattice.h"
#include "vector.h"

typedef struct {
    const Floats *x;
    const float *importance;  // of this block's columns, or NULL
    int count;                // of blocks: up to eight for Q4_0 to Q5_1, and otherwise one
    Floats row_variance;      // only under an imatrix, and only for Q4_0 to Q5_1
    const Lattice *lattice;   // only for IQ1, IQ2 and IQ3
    Ints *bytes;              // of which the low eight bits count
} Block;

INLINE void put_16_bits(Ints *bytes, Ints bits) { bytes[0] = bits, bytes[1] = bits >> 8; }

// Returns the value that a reader will see.
INLINE Floats put_f16(Ints *bytes, Floats value) {
    put_16_bits(bytes, to_f16(value));
    return from_f16(bytes[0]);
}

// Byte i of `run` takes `bits` bits, from bit `shift`, of codes i, i + run, i + 2 * run and so on.
INLINE void put_bits(Ints *bytes, const Ints *codes, int run, int bits, int shift) {
#pragma GCC unroll 16
    for (int i = 0; i < run; i++) {
        Ints byte = {0};
        for (int part = 0; part < 8 / bits; part++)
            byte |= (codes[i + part * run] >> shift & ((1 << bits) - 1)) << part * bits;
        bytes[i] = byte;
    }
}

// The same bits of `count` codes, one after another.
INLINE void put_in_order(Ints *bytes, const Ints *codes, int count, int bits, int shift) {
    for (int i = 0; i < count * bits / 8; i++)
        put_bits(bytes + i, codes + i * 8 / bits, 1, bits, shift);
}

INLINE void clear_rows(Ints *bytes, int count, Mask rows) {
    if (any(rows))
        for (int i = 0; i < count; i++) bytes[i] &= ~rows;
}

INLINE void weigh_by_importance(const Block *block, int count, Floats variance, Floats *weight) {
    for (int i = 0; i < count; i++)
        weight[i] = block->importance[i] * root(variance + block->x[i] * block->x[i]);
}
