// Between rows in memory and vectors with a lane for each row.
//
// A quarter is four words, or 16 bytes. Every processor shuffles cheaply within one, so a vector
// takes its quarters from every fourth row, and the shuffles never cross between them.
#pragma once

#include "vector.h"

#if defined(__x86_64__) && LANES == 16
INLINE Words zip_low(Words a, Words b) { return (Words)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b); }
INLINE Words zip_high(Words a, Words b) { return (Words)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b); }
INLINE Words load_quarters(const unsigned char *const *rows, size_t at) {
    __m256i low = _mm256_loadu2_m128i((const void *)(rows[4] + at), (const void *)(rows[0] + at));
    __m256i high = _mm256_loadu2_m128i((const void *)(rows[12] + at), (const void *)(rows[8] + at));
    return (Words)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}
#elif defined(__x86_64__) && LANES == 8
INLINE Words zip_low(Words a, Words b) { return (Words)_mm256_unpacklo_epi32((__m256i)a, (__m256i)b); }
INLINE Words zip_high(Words a, Words b) { return (Words)_mm256_unpackhi_epi32((__m256i)a, (__m256i)b); }
INLINE Words load_quarters(const unsigned char *const *rows, size_t at) {
    return (Words)_mm256_loadu2_m128i((const void *)(rows[4] + at), (const void *)(rows[0] + at));
}
#else
INLINE Words zip_low(Words a, Words b) { return (Words){a[0], b[0], a[1], b[1]}; }
INLINE Words zip_high(Words a, Words b) { return (Words){a[2], b[2], a[3], b[3]}; }
INLINE Words load_quarters(const unsigned char *const *rows, size_t at) {
    Words words;
    memcpy(&words, rows[0] + at, 16);
    return words;
}
#endif

INLINE void store_quarters(unsigned char *const *rows, size_t at, Words words) {
    for (int lane = 0; lane < LANES; lane += 4) memcpy(rows[lane] + at, (uint32_t *)&words + lane, 16);
}

// In each quarter, word j of vector i changes places with word i of vector j.
INLINE void transpose_quarters(Words words[4]) {
    for (int round = 0; round < 2; round++) {
        Words a = words[0], b = words[1], c = words[2], d = words[3];
        words[0] = zip_low(a, c), words[1] = zip_high(a, c);
        words[2] = zip_low(b, d), words[3] = zip_high(b, d);
    }
}
