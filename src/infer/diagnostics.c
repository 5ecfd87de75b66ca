#include "infer/diagnostics.h"

#include "core/threads.h"
#include "infer/quantiles.h"
#include "linalg/dense.h"

#include <complex.h>
#include <math.h>

#define LOWER_TAIL_PROBABILITY 0.05
#define UPPER_TAIL_PROBABILITY 0.95
#define BLOM_OFFSET 0.375 /* rank r of n has the probability (r - 3/8) / (n + 1/4) */
enum { HALLEY_ITERATIONS = 4 };

/* A chain that mixes well needs few lags, which are cheaper to sum directly than by FFT. */
enum { MAX_DIRECT_LAGS = 64 };

/* One scalar quantity. The arrays hold the split chains consecutively, except for `unsplit`. */
typedef struct {
    int64_t chains, length, count; /* of the split chains */
    int64_t unsplit_count, padded;
    double *unsplit, *draws, *sorted, *work, *centered, *covariance;
    int64_t lag_count; /* the valid entries of `covariance` */
    double complex *spectrum, *power, *roots;
    const double *normal_quantiles; /* the normal quantile of rank r is at index 2 r - 1 */
} Series;

static double compute_mean(int64_t count, const double *values) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i] - values[0]; /* exact for a constant */
    return values[0] + sum / (double)count;
}

static double compute_central_moment(int64_t count, const double *values, int order) {
    double mean = compute_mean(count, values), sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double square = (values[i] - mean) * (values[i] - mean);
        sum += order == 2 ? square : square * square;
    }
    return sum / (double)count;
}

/* Halley's method from a logistic approximation. */
static double compute_normal_quantile(double probability) {
    double tail = fmin(probability, 1 - probability), x = -sqrt(-1.6 * log(4 * tail * (1 - tail)));
    for (int iteration = 0; iteration < HALLEY_ITERATIONS; iteration++) {
        double step = (erfc(-x / M_SQRT2) / 2 - tail) * sqrt(2 * M_PI) * exp(x * x / 2);
        x -= step / (1 + x * step / 2);
    }
    return probability < 0.5 ? x : -x;
}

/* A branchless binary search, since the comparisons are unpredictable. */
static int64_t count_below(const Series *series, double value, bool or_equal) {
    const double *low = series->sorted;
    for (int64_t remaining = series->count; remaining > 1; remaining -= remaining / 2)
        low += (or_equal ? low[remaining / 2 - 1] <= value : low[remaining / 2 - 1] < value) * (remaining / 2);
    return low - series->sorted + (or_equal ? *low <= value : *low < value);
}

/* Sorts `work` into `sorted`, and replaces it by the normal quantiles of its ranks. Ties get their mean rank. */
static void rank_normalize(Series *series) {
    vector_copy(series->count, series->sorted, series->work);
    sort_values(series->count, series->sorted);
    for (int64_t i = 0; i < series->count; i++) {
        double value = series->work[i];
        int64_t below = count_below(series, value, false);
        bool is_tied = below + 1 < series->count && series->sorted[below + 1] == value;
        series->work[i] = series->normal_quantiles[below + (is_tied ? count_below(series, value, true) : below + 1)];
    }
}

typedef struct {
    double within, pooled;
} Variances;

static Variances compute_variances(const Series *series, const double *values) {
    double length = (double)series->length, chains = (double)series->chains;
    double grand_mean = compute_mean(series->count, values), within = 0, between = 0;
    for (const double *chain = values; chain < values + series->count; chain += series->length) {
        double offset = compute_mean(series->length, chain) - grand_mean;
        within += compute_central_moment(series->length, chain, 2) / chains;
        between += offset * offset / (chains - 1);
    }
    return (Variances){within * length / (length - 1), within + between};
}

static double compute_rhat(const Series *series, const double *values) {
    Variances variance = compute_variances(series, values);
    return variance.pooled > 0 ? sqrt(variance.pooled / variance.within) : 1;
}

/* In-place radix-2 FFT. */
static void compute_fft(const Series *series, double complex *values) {
    int64_t size = series->padded;
    for (int64_t i = 1, reversed = 0; i < size; i++) {
        for (int64_t bit = size / 2; !((reversed ^= bit) & bit); bit /= 2)
            continue;
        if (i < reversed) {
            double complex swapped = values[i];
            values[i] = values[reversed];
            values[reversed] = swapped;
        }
    }
    for (int64_t half = 1, stride = size / 2; half < size; half *= 2, stride /= 2)
        for (double complex *block = values; block < values + size; block += 2 * half)
            for (int64_t k = 0; k < half; k++) {
                double complex odd = block[half + k] * series->roots[k * stride];
                block[half + k] = block[k] - odd;
                block[k] += odd;
            }
}

static void compute_all_autocovariances(Series *series) {
    memset(series->power, 0, (size_t)series->padded * sizeof *series->power);
    for (const double *chain = series->centered; chain < series->centered + series->count; chain += series->length) {
        for (int64_t i = 0; i < series->padded; i++)
            series->spectrum[i] = i < series->length ? chain[i] : 0;
        compute_fft(series, series->spectrum);
        for (int64_t i = 0; i < series->padded; i++)
            series->power[i] += series->spectrum[i] * conj(series->spectrum[i]);
    }
    compute_fft(series, series->power);
    for (; series->lag_count < series->length; series->lag_count++)
        series->covariance[series->lag_count] =
            creal(series->power[series->lag_count]) / (double)series->padded / (double)series->count;
}

/* Returns the autocorrelation of `centered` over all chains. Autocovariances are computed on demand, and cached. */
static double get_autocorrelation(Series *series, Variances variance, int64_t lag) {
    if (lag >= series->lag_count && lag >= MAX_DIRECT_LAGS)
        compute_all_autocovariances(series);
    for (; series->lag_count <= lag; series->lag_count++) {
        double sum = 0;
        for (const double *chain = series->centered; chain < series->centered + series->count; chain += series->length)
            sum += vector_dot(series->length - series->lag_count, chain, chain + series->lag_count);
        series->covariance[series->lag_count] = sum / (double)series->count;
    }
    return lag == 0 ? 1 : 1 - (variance.within - series->covariance[lag]) / variance.pooled;
}

static double sum_autocorrelation_pair(Series *series, Variances variance, int64_t lag) {
    return get_autocorrelation(series, variance, lag) + get_autocorrelation(series, variance, lag + 1);
}

/* Geyer's initial monotone sequence estimator: sums pairs of autocorrelations while they are positive, each capped by
 * the previous pair. */
static double compute_ess(Series *series, const double *values) {
    Variances variance = compute_variances(series, values);
    double count = (double)series->count;
    if (!(variance.pooled > 0))
        return count;
    for (int64_t first = 0; first < series->count; first += series->length) {
        double mean = compute_mean(series->length, values + first);
        for (int64_t i = first; i < first + series->length; i++)
            series->centered[i] = values[i] - mean;
    }
    series->lag_count = 0;
    double autocorrelation_time = -1, max_pair_sum = INFINITY;
    int64_t lag = 0;
    for (; lag + 4 < series->length && sum_autocorrelation_pair(series, variance, lag) > 0; lag += 2) {
        max_pair_sum = fmin(max_pair_sum, sum_autocorrelation_pair(series, variance, lag));
        autocorrelation_time += 2 * max_pair_sum;
    }
    double last = get_autocorrelation(series, variance, lag);
    if (last > 0 || sum_autocorrelation_pair(series, variance, lag) >= 0)
        autocorrelation_time += last;
    return count / fmax(autocorrelation_time, 1 / log10(count));
}

static double compute_quantile_ess(Series *series, double probability) {
    double quantile = sorted_quantile(series->unsplit_count, series->unsplit, probability);
    for (int64_t i = 0; i < series->count; i++)
        series->work[i] = series->draws[i] <= quantile;
    return compute_ess(series, series->work);
}

static void compute_monte_carlo_errors(Series *series, Diagnostics *result) {
    double count = (double)series->unsplit_count, mean = compute_mean(series->unsplit_count, series->unsplit);
    double second = compute_central_moment(series->unsplit_count, series->unsplit, 2);
    double variance_of_squares =
        fmax(0, compute_central_moment(series->unsplit_count, series->unsplit, 4) - second * second);
    result->mcse_mean = sqrt(second * count / (count - 1) / compute_ess(series, series->draws));
    for (int64_t i = 0; i < series->count; i++)
        series->work[i] = (series->draws[i] - mean) * (series->draws[i] - mean);
    result->mcse_sd = second > 0 ? sqrt(variance_of_squares / compute_ess(series, series->work) / second) / 2 : 0;
}

static Diagnostics diagnose_series(Series *series) {
    Diagnostics result;
    vector_copy(series->count, series->work, series->draws);
    rank_normalize(series);
    result.rhat = compute_rhat(series, series->work);
    result.ess_bulk = compute_ess(series, series->work);
    double median = (series->sorted[series->count / 2 - 1] + series->sorted[series->count / 2]) / 2;
    for (int64_t i = 0; i < series->count; i++)
        series->work[i] = fabs(series->draws[i] - median);
    rank_normalize(series);
    result.rhat = fmax(result.rhat, compute_rhat(series, series->work));
    sort_values(series->unsplit_count, series->unsplit);
    result.ess_tail = fmin(compute_quantile_ess(series, LOWER_TAIL_PROBABILITY),
                           compute_quantile_ess(series, UPPER_TAIL_PROBABILITY));
    compute_monte_carlo_errors(series, &result);
    return result;
}

static Series series_new(int64_t chains, int64_t length, Arena *arena) {
    Series series = {.chains = 2 * chains, .length = length / 2, .unsplit_count = chains * length, .padded = 2};
    series.count = series.chains * series.length;
    while (series.padded < 2 * series.length)
        series.padded *= 2;
    double **reals[] = {&series.unsplit, &series.draws,    &series.sorted,
                        &series.work,    &series.centered, &series.covariance};
    for (int i = 0; i < LENGTH(reals); i++)
        *reals[i] = arena_matrix(arena, chains, length);
    double complex **complexes[] = {&series.spectrum, &series.power, &series.roots};
    for (int i = 0; i < LENGTH(complexes); i++)
        *complexes[i] = arena_array(arena, series.padded, sizeof(double complex));
    for (int64_t k = 0; !arena->failed && k < series.padded / 2; k++)
        series.roots[k] = cexp(-2 * M_PI * I * (double)k / (double)series.padded);
    return series;
}

typedef struct {
    const double *draws;
    int64_t chains, length, quantities;
    Diagnostics *results;
    const double *normal_quantiles;
} Job;

static bool diagnose_quantity(void *context, int64_t quantity) {
    const Job *job = context;
    Arena arena = {0};
    Series series = series_new(job->chains, job->length, &arena);
    series.normal_quantiles = job->normal_quantiles;
    bool ok = !arena.failed && !interrupted;
    if (ok) {
        for (int64_t i = 0; i < series.unsplit_count; i++)
            series.unsplit[i] = job->draws[i * job->quantities + quantity];
        for (int64_t half = 0; half < series.chains; half++) {
            int64_t start = half / 2 * job->length + half % 2 * (job->length - series.length);
            vector_copy(series.length, series.draws + half * series.length, series.unsplit + start);
        }
        job->results[quantity] = diagnose_series(&series);
    }
    arena_free(&arena);
    return ok;
}

bool compute_diagnostics(const double *draws, int64_t chains, int64_t length, int64_t quantities, Diagnostics *results,
                         Error *error) {
    if (length < MIN_DRAWS)
        return fail(error, "a chain needs at least %d draws, but has %d", MIN_DRAWS, (int)length);
    for (int64_t i = 0; i < chains * length * quantities; i++)
        if (!isfinite(draws[i]))
            return fail(error, "the draws must be finite, but one is %g", draws[i]);
    int64_t count = 2 * chains * (length / 2);
    double *normal_quantiles = allocate((size_t)(2 * count) * sizeof *normal_quantiles);
    for (int64_t i = 1; normal_quantiles && i < 2 * count; i++)
        normal_quantiles[i] =
            compute_normal_quantile(((double)(i + 1) / 2 - BLOM_OFFSET) / ((double)count + (1 - 2 * BLOM_OFFSET)));
    bool ok = normal_quantiles && parallel_for(quantities, diagnose_quantity,
                                               &(Job){draws, chains, length, quantities, results, normal_quantiles});
    free(normal_quantiles);
    return ok || fail(error, interrupted ? "interrupted" : "out of memory");
}
