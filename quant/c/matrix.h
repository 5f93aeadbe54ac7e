// Encode a matrix, LANES rows at a time. The including file defines LANES and ENCODE.
#include "iq1.h"
#include "iq2_iq3.h"
#include "iq4.h"
#include "k_types.h"
#include "kernels.h"
#include "plain_types.h"
#include "transpose.h"

// What one step holds. The largest is a block of Q6_K, and none is under the 16 bytes of a store.
enum { MOST_WEIGHTS = 256, MOST_BYTES = 210 };

INLINE Floats widened(Type type, Ints bits) {
    return type == F16 ? from_f16(bits) : from_bf16(bits);
}

// `count` weights of each row from `column` on, turned so that a vector holds one column.
INLINE void load_columns_of(
    Type type, const void *const rows[LANES], size_t column, size_t count, Floats *x
) {
    const size_t size = block_size(type).bytes;
    for (size_t at = column * size; at < (column + count) * size; at += 16) {
        Words words[4];
        load_four_columns(rows, at, words);
        for (int i = 0; i < 4; i++)
            if (type == F32) {
                *x++ = (Floats)words[i];
            } else {
                *x++ = widened(type, (Ints)(words[i] & 0xffff));
                *x++ = widened(type, (Ints)(words[i] >> 16));
            }
    }
}

static void load_columns(
    Type type, const void *const rows[LANES], size_t column, size_t count, Floats *x
) {
    switch (type) {  // so that each is compiled for its own type
    case BF16: load_columns_of(BF16, rows, column, count, x); break;
    case F16: load_columns_of(F16, rows, column, count, x); break;
    default: load_columns_of(F32, rows, column, count, x);
    }
}

INLINE Words word_of(const Ints *bytes) {
    Words word = (Words)bytes[3] << 24;
    for (int i = 0; i < 3; i++) word |= (Words)(bytes[i] & 0xff) << 8 * i;
    return word;
}

INLINE void store_16_bytes(const Ints *bytes, void *const rows[LANES], size_t at) {
    Words words[4];
    for (int i = 0; i < 4; i++) words[i] = word_of(bytes + 4 * i);
    store_four_columns(rows, at, words);
}

// The reverse turn. What is left after whole sixteens goes in a store that overlaps the last.
INLINE void store_blocks(const Ints *bytes, size_t size, void *const rows[LANES], size_t start) {
    for (size_t at = 0; at + 16 <= size; at += 16) store_16_bytes(bytes + at, rows, start + at);
    if (size % 16 > 4) {
        store_16_bytes(bytes + size - 16, rows, start + size - 16);
    } else if (size % 16) {
        Words last = word_of(bytes + size - 4);
        for (int lane = 0; lane < LANES; lane++)
            memcpy(rows[lane] + start + size - 4, (uint32_t *)&last + lane, 4);
    }
}

INLINE void quantize(const Matrix *matrix, Type to, void (*encode_block)(const Block *)) {
    const BlockSize size = block_size(to);
    const size_t width = matrix->width, row_size = width / size.weights * size.bytes;
    const bool is_plain = to == Q4_0 || to == Q4_1 || to == Q5_0 || to == Q5_1;
    const size_t step = is_plain ? MOST_WEIGHTS : size.weights;
    Floats x[MOST_WEIGHTS];
    Ints bytes[MOST_BYTES];
    for (size_t first = 0; first < matrix->rows; first += LANES) {
        const void *rows[LANES];
        void *targets[LANES];
        for (size_t lane = 0; lane < LANES; lane++) {  // spare lanes repeat a row
            size_t row = first + lane < matrix->rows ? first + lane : first;
            rows[lane] = matrix->source + row * width * block_size(matrix->from).bytes;
            targets[lane] = matrix->target + row * row_size;
        }
        Block block = {.x = x, .lattice = matrix->lattice, .bytes = bytes};
        if (matrix->importance && is_plain) {
            for (size_t column = 0; column < width; column += size.weights) {
                load_columns(matrix->from, rows, column, size.weights, x);
                block.row_variance = add_squares(block.row_variance, x, size.weights);
            }
            block.row_variance /= (float)width;
        }
        for (size_t column = 0, at = 0; column < width; column += step) {
            block.count = (width - column < step ? width - column : step) / size.weights;
            load_columns(matrix->from, rows, column, block.count * size.weights, x);
            block.importance = matrix->importance ? matrix->importance + column : NULL;
            encode_block(&block);
            store_blocks(bytes, block.count * size.bytes, targets, at);
            at += block.count * size.bytes;
        }
    }
}

INLINE void cast_some(const Matrix *matrix, size_t at, size_t count) {
    Floats values = {0};
    Halves halves = {0};
    if (matrix->from == F32) {
        memcpy(&values, matrix->source + 4 * at, 4 * count);
    } else {
        memcpy(&halves, matrix->source + 2 * at, 2 * count);
        values = widened(matrix->from, __builtin_convertvector(halves, Ints));
    }
    if (matrix->to == F32) {
        memcpy(matrix->target + 4 * at, &values, 4 * count);
    } else {
        halves =
            __builtin_convertvector(matrix->to == F16 ? to_f16(values) : to_bf16(values), Halves);
        memcpy(matrix->target + 2 * at, &halves, 2 * count);
    }
}

static void cast(Matrix matrix) {
    const size_t total = matrix.rows * matrix.width, whole = total - total % LANES;
    for (size_t at = 0; at < whole; at += LANES) cast_some(&matrix, at, LANES);
    cast_some(&matrix, whole, total % LANES);
}

void ENCODE(const Matrix *matrix) {
    switch (matrix->to) {
    case Q4_0: quantize(matrix, Q4_0, encode_q4_0); break;
    case Q4_1: quantize(matrix, Q4_1, encode_q4_1); break;
    case Q5_0: quantize(matrix, Q5_0, encode_q5_0); break;
    case Q5_1: quantize(matrix, Q5_1, encode_q5_1); break;
    case Q8_0: quantize(matrix, Q8_0, encode_q8_0); break;
    case Q2_K: quantize(matrix, Q2_K, encode_q2_k); break;
    case Q3_K: quantize(matrix, Q3_K, encode_q3_k); break;
    case Q4_K: quantize(matrix, Q4_K, encode_q4_k); break;
    case Q5_K: quantize(matrix, Q5_K, encode_q5_k); break;
    case Q6_K: quantize(matrix, Q6_K, encode_q6_k); break;
    case IQ1_S: quantize(matrix, IQ1_S, encode_iq1_s); break;
    case IQ1_M: quantize(matrix, IQ1_M, encode_iq1_m); break;
    case IQ2_XXS: quantize(matrix, IQ2_XXS, encode_iq2_xxs); break;
    case IQ2_XS: quantize(matrix, IQ2_XS, encode_iq2_xs); break;
    case IQ2_S: quantize(matrix, IQ2_S, encode_iq2_s); break;
    case IQ3_XXS: quantize(matrix, IQ3_XXS, encode_iq3_xxs); break;
    case IQ3_S: quantize(matrix, IQ3_S, encode_iq3_s); break;
    case IQ4_NL: quantize(matrix, IQ4_NL, encode_iq4_nl); break;
    case IQ4_XS: quantize(matrix, IQ4_XS, encode_iq4_xs); break;
    case F32: case F16: case BF16: cast(*matrix);  // no default, so that a missing type is an error
    }
}
