// Rounds magnitudes to patterns of levels that stand for 1, 3, 5 and so on, as IQ2's and IQ3's do.
//
// `inverse` is one over the scale, and `reach` is at least the largest magnitude.
#pragma once

#include "neighbours.h"

INLINE Rounding round_tuple(Tuple tuple, Floats inverse, Floats reach) {
    const int top = tuple.shape.levels - 1;
    Floats pattern = {0}, farthest = {0};
    for (int i = tuple.shape.dimensions - 1; i >= 0; i--) {
        Floats exact = from_zero_to(top, 0.5f * inverse * tuple.x[i] - 0.5f);
        Floats level = rounded(exact);
        pattern = pattern * (float)tuple.shape.levels + level;
        farthest = greater(farthest, magnitude(exact - level));
    }
    Rounding rounding = {truncated(pattern), .needs_full_list = farthest > 0.4999f};
    Mask may_wrap = ~(inverse * reach < WRAPS);
    if (__builtin_expect(any(may_wrap), false)) {
        rounding.pattern = ints(0), rounding.needs_full_list |= may_wrap;
        for (int i = tuple.shape.dimensions - 1; i >= 0; i--) {
            Ints level = clamp(nearest(0.5f * (inverse * tuple.x[i] - 1)), 0, top);
            rounding.pattern = rounding.pattern * tuple.shape.levels + level;
        }
    }
    return rounding;
}

// IQ2's inverses rise evenly, and by less than half. So a weight passes at most one of the two
// bounds between its levels, which are 2 and 4, and it is enough to work out at which trial.
INLINE void round_three_levels(
    Tuple tuple, int count, const Floats *inverses, Floats reach, Rounding *roundings
) {
    const Floats rise = (inverses[count - 1] - inverses[0]) / (float)(count - 1);
    Floats passes_at[8];
    Ints first_pattern = {0};
    Ints doubtful = ~(inverses[count - 1] * reach < WRAPS);  // a bit for each trial
    for (int i = 0, digit = 1; i < 8; i++, digit *= 3) {
        Floats x = greater(tuple.x[i], floats(0)), scaled = inverses[0] * x;
        Mask is_past_first = scaled > 2.2f;
        first_pattern += is_past_first & digit;
        Floats when = (pick(is_past_first, floats(4), floats(2)) - scaled) / (rise * x);
        passes_at[i] = lesser(greater(when, floats(-0.5f)), floats(count - 0.5f));
        Floats trial = rounded(passes_at[i]);
        doubtful |= (magnitude(passes_at[i] - trial) < 0.001f) & ints(1) << truncated(trial);
    }
    for (int t = 0; t < count; t++) {
        if (any((doubtful & 1 << t) != 0)) {
            roundings[t] = round_tuple(tuple, inverses[t], reach);
            continue;
        }
        roundings[t] = (Rounding){first_pattern};
        for (int i = 0, digit = 1; i < 8; i++, digit *= 3)
            roundings[t].pattern += (passes_at[i] < (float)t) & digit;
    }
}

INLINE void round_trials(
    Tuple tuple, int count, const Floats *inverses, Floats reach, Rounding *roundings
) {
    if (tuple.shape.levels == 3) round_three_levels(tuple, count, inverses, reach, roundings);
    else for (int t = 0; t < count; t++) roundings[t] = round_tuple(tuple, inverses[t], reach);
}
