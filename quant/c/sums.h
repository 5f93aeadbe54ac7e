// What the searches ask of a group of weights as a whole.
#pragma once

#include "vector.h"

#define NEGLIGIBLE 1e-15f

// The value of the largest magnitude. The first wins a tie.
INLINE Floats extreme(const Floats *x, int count) {
    Floats low = {0}, high = {0};
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) low = lesser(x[i], low), high = greater(x[i], high);
    Floats found = pick(-low > high, low, high);
    Mask is_tied = (-low == high) & (high > 0);
    if (any(is_tied))
        for (int i = count - 1; i >= 0; i--)
            found = pick(is_tied & (magnitude(x[i]) == high), x[i], found);
    return found;
}

INLINE Floats largest(const Floats *x, int count) {
    Floats found = {0};
    for (int i = 0; i < count; i++) found = greater(x[i], found);
    return found;
}

INLINE Floats largest_magnitude(const Floats *x, int count) {
    Floats found = {0};
    for (int i = 0; i < count; i++) found = greater(magnitude(x[i]), found);
    return found;
}

INLINE Floats add_squares(Floats sum, const Floats *x, int count) {
    for (int i = 0; i < count; i++) sum += x[i] * x[i];
    return sum;
}
