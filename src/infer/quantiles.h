/* Sorting and quantiles. NaN sorts after all other values. */
#pragma once

#include "core/base.h"

void sort_values(int64_t count, double *values);

/* Interpolates linearly between order statistics, as NumPy does by default. */
double sorted_quantile(int64_t count, const double *sorted, double probability);

/* Computes `levels` quantiles by partially sorting `values`, and stores them `stride` elements apart. */
void find_quantiles(int64_t count, double *values, int64_t levels, const double *probabilities, double *quantiles,
                    int64_t stride);
