// What each vector width offers to the Python module.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// ggml's numbers.
typedef enum {
    F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11,
    Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19,
    IQ4_NL = 20, IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23, IQ1_M = 29, BF16 = 30,
} Type;

typedef struct {
    size_t weights, bytes;
} BlockSize;

// Zero for a type that has no kernel.
static inline BlockSize block_size(int type) {
    switch (type) {
    case F32: return (BlockSize){1, 4};
    case F16: case BF16: return (BlockSize){1, 2};
    case Q4_0: case IQ4_NL: return (BlockSize){32, 18};
    case Q4_1: return (BlockSize){32, 20};
    case Q5_0: return (BlockSize){32, 22};
    case Q5_1: return (BlockSize){32, 24};
    case Q8_0: return (BlockSize){32, 34};
    case IQ1_S: return (BlockSize){256, 50};
    case IQ1_M: return (BlockSize){256, 56};
    case IQ2_XXS: return (BlockSize){256, 66};
    case IQ2_XS: return (BlockSize){256, 74};
    case IQ2_S: return (BlockSize){256, 82};
    case Q2_K: return (BlockSize){256, 84};
    case IQ3_XXS: return (BlockSize){256, 98};
    case Q3_K: case IQ3_S: return (BlockSize){256, 110};
    case IQ4_XS: return (BlockSize){256, 136};
    case Q4_K: return (BlockSize){256, 144};
    case Q5_K: return (BlockSize){256, 176};
    case Q6_K: return (BlockSize){256, 210};
    default: return (BlockSize){0, 0};
    }
}

static inline bool needs_importance(int type) {
    return type == IQ1_S || type == IQ2_XXS || type == IQ2_XS;
}

typedef struct Lattice Lattice;

typedef struct {
    Type from, to;
    const unsigned char *source;
    unsigned char *target;
    size_t rows, width;
    const float *importance;  // one for each column, or NULL
    const Lattice *lattice;   // for the types that have one
} Matrix;

typedef enum { EVEN, UNEVEN, GRID } Spacing;

// The levels that a weight may take, before its scale. UNEVEN stands for IQ4's.
typedef struct {
    Spacing spacing;
    int lowest, highest;  // only if EVEN. The rest are only for a GRID.
    int dimensions, magnitude_count, point_count, has_even_signs;
    const float *magnitudes, *points;
    const uint8_t *halves;  // of each point, as numbers whose digits index `magnitudes`
} Alphabet;

enum { MOST_COLUMNS = 32, MOST_LANES = 16, SIDE_BY_SIDE = 4 };

// The columns that share a scale. _kernels.pyi describes the arrays.
typedef struct {
    Alphabet alphabet;
    int columns, attempts;
    size_t rows;
    const float *targets, *feedback, *costs, *scales, *offsets;
    float *levels;
    int32_t *chosen;
} Group;

void encode_4_lanes(const Matrix *matrix);
void round_4_lanes(const Group *group);
#if defined(__x86_64__)
void encode_avx2(const Matrix *matrix);
void round_avx2(const Group *group);
void encode_avx512(const Matrix *matrix);
void round_avx512(const Group *group);
#endif
