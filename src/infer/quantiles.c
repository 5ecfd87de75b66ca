/* Partial quicksort, which skips the partitions that contain no requested rank. Partitioning is branchless, since
 * comparisons of random draws are unpredictable. */
#include "infer/quantiles.h"

#include <math.h>

enum { MAX_INSERTION_SORT = 8 };

/* Moves the values below `limit` to the front, and returns the index after them. */
static int64_t partition_values(double *values, int64_t begin, int64_t end, double limit, bool or_equal) {
    int64_t front = begin;
    for (int64_t i = begin; i < end; i++) {
        double value = values[i];
        values[i] = values[front];
        values[front] = value;
        front += or_equal ? value <= limit : value < limit;
    }
    return front;
}

/* The median of three values at pseudorandom indices, which avoids the worst case on common input orders. */
static double choose_pivot(const double *values, int64_t count) {
    uint64_t bits = (uint64_t)count * 0x9E3779B97F4A7C15;
    double a = values[(bits >> 32) * (uint64_t)count >> 32], b = values[(bits & UINT32_MAX) * (uint64_t)count >> 32];
    double c = values[count / 2], low = a < b ? a : b, high = a < b ? b : a;
    return c < low ? low : c < high ? c : high;
}

static void insertion_sort(double *values, int64_t begin, int64_t end) {
    for (int64_t i = begin + 1; i < end; i++)
        for (int64_t j = i; j > begin; j--) {
            double a = values[j - 1], b = values[j];
            values[j - 1] = a < b ? a : b;
            values[j] = b < a ? a : b;
        }
}

/* Moves the order statistics of ranks `first` to `last` to their sorted indices. */
static void sort_rank_range(double *values, int64_t begin, int64_t end, int64_t first, int64_t last) {
    while (begin <= last && end > first) {
        if (end - begin <= MAX_INSERTION_SORT) {
            insertion_sort(values, begin, end);
            return;
        }
        double pivot = choose_pivot(values + begin, end - begin);
        int64_t middle = partition_values(values, begin, end, pivot, false);
        if (middle == begin) {
            begin = partition_values(values, begin, end, pivot, true);
        } else if (middle - begin < end - middle) {
            sort_rank_range(values, begin, middle, first, last);
            begin = middle;
        } else {
            sort_rank_range(values, middle, end, first, last);
            end = middle;
        }
    }
}

/* Moves NaNs to the end, and returns the number of other values. */
static int64_t partition_nans(int64_t count, double *values) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += fabs(values[i]);
    return isnan(sum) ? partition_values(values, 0, count, INFINITY, true) : count;
}

void sort_values(int64_t count, double *values) {
    sort_rank_range(values, 0, partition_nans(count, values), 0, count - 1);
}

static double get_fractional_rank(int64_t count, double probability) {
    return probability * (double)(count - 1);
}

double sorted_quantile(int64_t count, const double *sorted, double probability) {
    double rank = get_fractional_rank(count, probability);
    int64_t below = (int64_t)rank;
    double fraction = rank - (double)below;
    return fraction == 0 ? sorted[below] : sorted[below] + fraction * (sorted[below + 1] - sorted[below]);
}

void find_quantiles(int64_t count, double *values, int64_t levels, const double *probabilities, double *quantiles,
                    int64_t stride) {
    int64_t non_nan_count = partition_nans(count, values), sorted_prefix = 0;
    for (int64_t level = 0; level < levels; level++) {
        int64_t below = (int64_t)get_fractional_rank(count, probabilities[level]);
        sort_rank_range(values, below < sorted_prefix ? 0 : sorted_prefix, non_nan_count, below, below + 1);
        quantiles[level * stride] = sorted_quantile(count, values, probabilities[level]);
        sorted_prefix = below;
    }
}
