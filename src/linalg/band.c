#include "linalg/band.h"

#include <float.h>
#include <lapack.h>
#include <math.h>
#include <string.h>

typedef enum { FAILED, CHOLESKY, LU } Method;

/* The arrays within a factor. The band has LAPACK's layout for LU, whose lower rows form its layout for Cholesky. */
typedef struct {
    double *band, *row_scale, *method;
    int *pivot;
    int pitch;
} FactorLayout;

/* Columns of a dense matrix are cache-line aligned, and their pitch is never a power of two. */
static int get_pitch(const Band *band) {
    return band->dense ? (int)round_up(band->size, 16) + 8 : 2 * band->lower_bandwidth + band->upper_bandwidth + 1;
}

int64_t band_factor_size(const Band *band) {
    return round_up((get_pitch(band) + INT64_C(2)) * band->size + 1, ALIGNMENT / sizeof(double));
}

static FactorLayout get_factor_layout(const Band *band, const double *factor) {
    double *scale = (double *)factor + (int64_t)get_pitch(band) * band->size, *method = scale + band->size;
    return (FactorLayout){(double *)factor, scale, method, (int *)(method + 1), get_pitch(band)};
}

static double *get_entry(const Band *band, const FactorLayout *layout, int64_t row, int64_t column) {
    return layout->band + column * layout->pitch + row +
           (band->dense ? 0 : band->lower_bandwidth + band->upper_bandwidth - column);
}

static int64_t permute_index(const Band *band, double index) {
    return (int64_t)(band->dense ? index : band->permutation[(int64_t)index - 1]) - 1;
}

static bool assemble_band(const Band *band, const Entries *entries, const FactorLayout *layout) {
    memset(layout->band, 0, (size_t)band_factor_size(band) * sizeof(double));
    for (int64_t i = 0; i < entries->count; i++) {
        int64_t row = permute_index(band, entries->rows[i]), column = permute_index(band, entries->columns[i]);
        if (row - column > band->lower_bandwidth || column - row > band->upper_bandwidth ||
            !isfinite(entries->values[i]))
            return false;
        *get_entry(band, layout, row, column) += entries->values[i];
    }
    return true;
}

/* A blocked transpose, so that both arrays are accessed by whole cache lines. */
static void assemble_dense(const Band *band, const double *values, const FactorLayout *layout) {
    enum { ROWS = ALIGNMENT / sizeof(double) };
    for (int64_t first = 0; first < band->size; first += ROWS)
        for (int64_t column = 0; column < band->size; column++)
            for (int64_t row = first; row < min64(first + ROWS, band->size); row++)
                layout->band[column * layout->pitch + row] = values[row * band->size + column];
    for (int64_t column = 0; column < band->size; column++)
        memset(get_entry(band, layout, band->size, column), 0, (size_t)(layout->pitch - band->size) * sizeof(double));
    memset(layout->row_scale, 0,
           (size_t)(band_factor_size(band) - (int64_t)layout->pitch * band->size) * sizeof(double));
}

/* The tolerance allows for duplicate entries that were summed in a different order. */
static bool is_symmetric(const Band *band, const Entries *entries, const FactorLayout *layout) {
    bool symmetric = band->lower_bandwidth == band->upper_bandwidth;
    for (int64_t i = 0; symmetric && i < entries->count; i++) {
        int64_t row = permute_index(band, entries->rows[i]), column = permute_index(band, entries->columns[i]);
        double value = *get_entry(band, layout, row, column);
        symmetric = fabs(value - *get_entry(band, layout, column, row)) <= 4 * DBL_EPSILON * fabs(value);
    }
    return symmetric;
}

static bool factor_cholesky(const Band *band, const FactorLayout *layout, double *diagonal) {
    int info;
    for (int i = 0; i < band->size; i++)
        diagonal[i] = *get_entry(band, layout, i, i);
    LAPACK_dpbtrf("L", &band->size, &band->lower_bandwidth, get_entry(band, layout, 0, 0), &layout->pitch, &info);
    for (int i = 0; !info && i < band->size; i++)
        info =
            !is_valid_pivot(band->size, *get_entry(band, layout, i, i) * *get_entry(band, layout, i, i), diagonal[i]);
    return !info;
}

MULTIVERSIONED static void update_max_magnitudes(int64_t count, const double *restrict values,
                                                 double *restrict maxima) {
    for (int64_t i = 0; i < count; i++)
        maxima[i] = fabs(values[i]) > maxima[i] ? fabs(values[i]) : maxima[i];
}

/* Returns the maximum magnitude after scaling, or NaN. Non-negative doubles are ordered like their bit patterns, with
 * NaN last. */
MULTIVERSIONED static double scale_column(int64_t count, double *restrict values, const double *restrict scales) {
    union {
        double size;
        int64_t bits;
    } maximum = {0}, next;
    int64_t max_bits = 0;
    for (int64_t i = 0; i < count; i++) {
        next.size = fabs(values[i] *= scales[i]);
        max_bits = max64(max_bits, next.bits);
    }
    maximum.bits = max_bits;
    return maximum.size;
}

/* Row equilibration, since equations may have any units. Scaling by powers of two is exact. */
static void scale_rows(const Band *band, const Entries *entries, const FactorLayout *layout, double *column_maxima) {
    double *scale = layout->row_scale;
    for (int64_t i = 0; i < entries->count; i++) {
        int64_t row = permute_index(band, entries->rows[i]);
        scale[row] = fabs(entries->values[i]) > scale[row] ? fabs(entries->values[i]) : scale[row];
    }
    for (int64_t column = 0; band->dense && column < band->size; column++)
        update_max_magnitudes(band->size, get_entry(band, layout, 0, column), scale);
    for (int row = 0; row < band->size; row++)
        scale[row] = scale[row] >= DBL_MIN ? ldexp(1, -ilogb(scale[row])) : 1;
    for (int64_t column = 0; column < band->size; column++) {
        int64_t first = max64(column - band->upper_bandwidth, 0),
                end = min64(column + band->lower_bandwidth + 1, band->size);
        column_maxima[column] = scale_column(end - first, get_entry(band, layout, first, column), scale + first);
    }
}

static bool factor_lu(const Band *band, const Entries *entries, const FactorLayout *layout, double *column_maxima) {
    int info;
    scale_rows(band, entries, layout, column_maxima);
    if (band->dense)
        LAPACK_dgetrf(&band->size, &band->size, layout->band, &layout->pitch, layout->pivot, &info);
    else
        LAPACK_dgbtrf(&band->size, &band->size, &band->lower_bandwidth, &band->upper_bandwidth, layout->band,
                      &layout->pitch, layout->pivot, &info);
    for (int i = 0; !info && i < band->size; i++)
        info = !is_valid_pivot(band->size, *get_entry(band, layout, i, i), column_maxima[i]);
    return !info;
}

bool band_factor(const Band *band, const Entries *entries, double *factor, double *scratch) {
    FactorLayout layout = get_factor_layout(band, factor);
    if (band->dense)
        assemble_dense(band, entries->values, &layout);
    else if (!assemble_band(band, entries, &layout))
        return false;
    if (!band->dense && is_symmetric(band, entries, &layout)) {
        if (factor_cholesky(band, &layout, scratch)) {
            *layout.method = CHOLESKY;
            return true;
        }
        assemble_band(band, entries, &layout);
    }
    *layout.method = factor_lu(band, entries, &layout, scratch) ? LU : FAILED;
    return *layout.method == LU;
}

/* A script can pass any array as a factor, and LAPACK does not validate the pivot indices. */
static bool is_valid_factor(const Band *band, const FactorLayout *layout) {
    bool valid = *layout->method == LU;
    for (int i = 0; valid && i < band->size; i++)
        valid = layout->pivot[i] > i && layout->pivot[i] <= band->size;
    return valid || (*layout->method == CHOLESKY && !band->dense);
}

bool band_solve(const Band *band, const double *factor, bool transposed, int rhs_count, const double *rhs,
                double *solution, double *scratch) {
    FactorLayout layout = get_factor_layout(band, factor);
    if (!is_valid_factor(band, &layout))
        return false;
    bool lu = *layout.method == LU;
    for (int64_t i = 0; i < band->size; i++)
        for (int64_t j = 0, row = permute_index(band, (double)i + 1); j < rhs_count; j++)
            scratch[j * band->size + row] = rhs[i * rhs_count + j] * (lu && !transposed ? layout.row_scale[row] : 1);
    int info;
    if (band->dense)
        LAPACK_dgetrs(transposed ? "T" : "N", &band->size, &rhs_count, layout.band, &layout.pitch, layout.pivot,
                      scratch, &band->size, &info);
    else if (lu)
        LAPACK_dgbtrs(transposed ? "T" : "N", &band->size, &band->lower_bandwidth, &band->upper_bandwidth, &rhs_count,
                      layout.band, &layout.pitch, layout.pivot, scratch, &band->size, &info);
    else
        LAPACK_dpbtrs("L", &band->size, &band->lower_bandwidth, &rhs_count, get_entry(band, &layout, 0, 0),
                      &layout.pitch, scratch, &band->size, &info);
    for (int64_t i = 0; i < band->size; i++)
        for (int64_t j = 0, row = permute_index(band, (double)i + 1); j < rhs_count; j++)
            solution[i * rhs_count + j] =
                scratch[j * band->size + row] * (lu && transposed ? layout.row_scale[row] : 1);
    return true;
}
