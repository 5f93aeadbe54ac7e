// What every 64-bit processor has: NEON on ARM, and SSE2 on x86.
#define LANES 4
#define ENCODE encode_4_lanes
#define ROUND round_4_lanes
#include "feedback.h"
#include "matrix.h"
