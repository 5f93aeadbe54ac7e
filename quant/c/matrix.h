// Encode a matrix, LANES rows at a time. The including file defines LANES and ENCODE.
#include "kernels.h"

#include "blocks.h"

INLINE Floats widened(Type type, Ints bits) { return type == F16 ? from_f16(bits) : from_bf16(bits); }

// `count` weights of each row from `column` on, turned so that a vector holds one column.
INLINE void load_columns(
    Type type, const unsigned char *const rows[LANES], size_t column, size_t count, Floats *x
) {
    const size_t size = block_size(type).bytes, word_count = count * size / 4;
    Words words[256];
    for (int lane = 0; lane < LANES; lane++)
        for (size_t i = 0; i < word_count; i++) {
            uint32_t word;
            memcpy(&word, rows[lane] + column * size + 4 * i, 4);
            memcpy((uint32_t *)&words[i] + lane, &word, 4);
        }
    for (size_t i = 0; i < word_count; i++)
        if (type == F32) {
            x[i] = (Floats)words[i];
        } else {
            x[2 * i] = widened(type, (Ints)(words[i] & 0xffff));
            x[2 * i + 1] = widened(type, (Ints)(words[i] >> 16));
        }
}

// The reverse turn. Every block has an even size.
INLINE void store_blocks(
    const Ints *bytes, size_t size, unsigned char *target, size_t row_size, size_t rows
) {
    Words words[210 / 4 + 1];
    for (size_t i = 0; 4 * i < size; i++) {
        words[i] = (Words){0};
        for (size_t part = 0; part < 4 && 4 * i + part < size; part++)
            words[i] |= (Words)(bytes[4 * i + part] & 0xff) << 8 * part;
    }
    for (size_t lane = 0; lane < rows; lane++, target += row_size) {
        for (size_t i = 0; i < size / 4; i++) memcpy(target + 4 * i, (uint32_t *)&words[i] + lane, 4);
        if (size % 4) memcpy(target + size - 2, (uint32_t *)&words[size / 4] + lane, 2);
    }
}

INLINE void quantize(const Matrix *matrix, Type to, void (*encode_block)(const Block *)) {
    const BlockSize size = block_size(to);
    const size_t width = matrix->width, row_size = width / size.weights * size.bytes;
    Floats x[256];
    Ints bytes[210];
    for (size_t first = 0; first < matrix->rows; first += LANES) {
        const size_t live = matrix->rows - first < LANES ? matrix->rows - first : LANES;
        const unsigned char *rows[LANES];
        for (size_t lane = 0; lane < LANES; lane++) {  // spare lanes repeat a row, and are not stored
            size_t row = first + (lane < live ? lane : 0);
            rows[lane] = matrix->source + row * width * block_size(matrix->from).bytes;
        }
        Block block = {.x = x, .bytes = bytes};
        if (matrix->importance && (to == Q5_0 || to == Q5_1)) {
            for (size_t column = 0; column < width; column += size.weights) {
                load_columns(matrix->from, rows, column, size.weights, x);
                block.row_variance = add_squares(block.row_variance, x, size.weights);
            }
            block.row_variance /= (float)width;
        }
        unsigned char *target = matrix->target + first * row_size;
        for (size_t column = 0; column < width; column += size.weights, target += size.bytes) {
            switch (matrix->from) {  // so that each is compiled for its own type
            case BF16: load_columns(BF16, rows, column, size.weights, x); break;
            case F16: load_columns(F16, rows, column, size.weights, x); break;
            default: load_columns(F32, rows, column, size.weights, x);
            }
            block.importance = matrix->importance ? matrix->importance + column : NULL;
            encode_block(&block);
            store_blocks(bytes, size.bytes, target, row_size, live);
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
        halves = __builtin_convertvector(matrix->to == F16 ? to_f16(values) : to_bf16(values), Halves);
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
    case Q8_0: quantize(matrix, Q8_0, encode_q8_0); break;
    case Q5_0: quantize(matrix, Q5_0, encode_q5_0); break;
    case Q5_1: quantize(matrix, Q5_1, encode_q5_1); break;
    case IQ4_NL: quantize(matrix, IQ4_NL, encode_iq4_nl); break;
    case IQ4_XS: quantize(matrix, IQ4_XS, encode_iq4_xs); break;
    case Q2_K: quantize(matrix, Q2_K, encode_q2_k); break;
    case Q4_K: quantize(matrix, Q4_K, encode_q4_k); break;
    case Q5_K: quantize(matrix, Q5_K, encode_q5_k); break;
    case Q6_K: quantize(matrix, Q6_K, encode_q6_k); break;
    default: cast(*matrix);
    }
}
