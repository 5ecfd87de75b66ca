/* A linear preconditioner z = A u under which the target is approximately standard normal in u, so that HMC can use a
 * unit mass matrix. A = D (c I + U' (S - c I) U), where D and S are diagonal and U has orthonormal rows.
 *
 * A A' is the geometric mean of the covariance of the positions and the inverse covariance of the gradients. For a
 * Gaussian this is exact from any dimension + 1 points in general position. For a multimodal target it lies between the
 * covariance of one mode and the overall covariance. In high dimensions, U holds only the directions in which the
 * gradients are largest. */
#pragma once

#include "infer/state.h"

typedef struct {
    int64_t dimension;
    double *diagonal;        /* D */
    double complement_scale; /* c */
    Matrix directions;       /* U */
    double *scales;          /* S */
    Matrix correction;       /* U' (S - c I) U if that is smaller than two copies of U, and otherwise without rows */
} Metric;

/* The identity. */
Metric metric_new(int64_t dimension, Arena *arena);

/* Fits the metric to `points`, which form `groups` consecutive blocks of equal size, each centered on its own mean. */
bool metric_fit(Metric *metric, const Density *density, Matrix points, int64_t groups, Error *error);

/* position += step A velocity */
void metric_drift(const Metric *metric, double *position, double step, const double *velocity, double *work);

/* velocity += step A' gradient. Overwrites `gradient`. */
void metric_kick(const Metric *metric, double *velocity, double step, double *gradient);

/* Approximately the smallest singular value of A. */
double metric_get_min_scale(const Metric *metric);

void metric_serialize(Metric *metric, State *state);
