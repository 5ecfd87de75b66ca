/* Serialization of a sampler's state between steps, as a vector of doubles. One function per sampler lists its fields,
 * and serves to count, save and restore them. A restored value that could index memory or bound a loop is clamped to
 * its valid range. */
#pragma once

#include "infer/density.h"

#include <math.h>

typedef struct {
    double *elements; /* if NULL, the elements are only counted */
    int64_t used;
    bool restoring;
} State;

static inline void serialize_array(State *state, int64_t count, double *values) {
    if (state->elements && count > 0 && state->restoring)
        vector_copy(count, values, state->elements + state->used);
    else if (state->elements && count > 0)
        vector_copy(count, state->elements + state->used, values);
    state->used += count;
}

static inline void serialize_matrix(State *state, Matrix matrix) {
    serialize_array(state, matrix.rows * matrix.columns, matrix.at);
}

static inline void serialize_scalar(State *state, double *value, double minimum, double maximum) {
    serialize_array(state, 1, value);
    *value = fmin(fmax(*value, minimum), maximum);
}

static inline void serialize_count(State *state, int64_t *count, int64_t maximum) {
    double value = (double)*count;
    serialize_scalar(state, &value, 0, (double)maximum);
    *count = (int64_t)value;
}

#define MAX_SERIALIZED_COUNT (INT64_C(1) << 52)

static inline void serialize_density(State *state, Density *density) {
    serialize_scalar(state, &density->temperature, 0, 1);
    serialize_count(state, &density->evaluations, MAX_SERIALIZED_COUNT);
    serialize_count(state, &density->failures, MAX_SERIALIZED_COUNT);
    for (int i = 0; i + 1 < LENGTH(density->reason); i++) {
        int64_t character = (unsigned char)density->reason[i];
        serialize_count(state, &character, 255);
        density->reason[i] = (char)character;
    }
}
