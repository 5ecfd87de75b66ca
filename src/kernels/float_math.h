/* Float32 exponentials and logarithms with no branches or calls, so that loops over them vectorize.
 * They are within a few units in the last place. Results below 1e-37 are flushed to zero. */
#pragma once

#include <math.h>
#include <stdint.h>

#define FLOAT_FUNCTION static inline __attribute__((always_inline)) float

typedef union {
    float value;
    uint32_t bits;
} FloatBits;

/* e^x = 2^(k + 1) half (1 + rest), where half = 2^k / 2 stays finite for every finite e^x. */
typedef struct {
    float half, rest;
} Exponential;

static inline __attribute__((always_inline)) Exponential reduce_exponential(float x) {
    const float rounder = 0x1.8p23F;
    x = x < -87.5F ? -87.5F : x;
    x = x > 89.0F ? 89.0F : x;
    FloatBits shifted = {x * 1.44269504F + rounder};
    float k = shifted.value - rounder, r = x - k * 0.693359375F + k * 2.12194440e-4F;
    float series = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
    FloatBits half = {.bits = (shifted.bits + 126) << 23};
    return (Exponential){half.value, r + r * r * (0.5F + r * (1.0F / 6 + r * series))};
}

FLOAT_FUNCTION float_exp(float x) {
    Exponential e = reduce_exponential(x);
    return (2 + 2 * e.rest) * e.half;
}

FLOAT_FUNCTION float_expm1(float x) {
    Exponential e = reduce_exponential(x);
    return 2 * (e.half * e.rest + (e.half - 0.5F));
}

FLOAT_FUNCTION float_tanh(float x) {
    float e = float_expm1(-2 * fabsf(x));
    return copysignf(e / (e + 2), x);
}

/* x = 2^k m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)). */
FLOAT_FUNCTION float_log(float x) {
    const uint32_t root_half = 0x3F3504F3;
    FloatBits scaled = {x < 0x1p-126F ? x * 0x1p24F : x};
    int32_t k = (int32_t)(scaled.bits - root_half) >> 23;
    FloatBits m = {.bits = scaled.bits - ((uint32_t)k << 23)};
    float s = (m.value - 1) / (m.value + 1), z = s * s;
    float series = 2 + z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    float result = ((float)k - (x < 0x1p-126F ? 24.0F : 0.0F)) * 0.693147181F + s * series;
    result = x < INFINITY ? result : x;
    return x > 0 ? result : x == 0 ? -INFINITY : NAN;
}

/* The second term corrects the rounding error of 1 + x. */
FLOAT_FUNCTION float_log1p(float x) {
    float sum = 1 + x, correction = (x - (sum - 1)) / sum;
    return float_log(sum) + (correction == correction ? correction : 0);
}
