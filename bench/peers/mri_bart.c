/* Milliseconds for the MRI operator and then its adjoint, with 8 coils, by the routines of BART's SENSE model with
 * measured FFTW plans. It omits the shifts, and applies the mask once. usage: mri_bart BENCHMARK ROWS COLUMNS SECONDS
 */
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <bart/num/fft.h>
#include <bart/num/flpmath.h>
#include <bart/num/multind.h>

enum { RANK = 3, IMAGE_AXES = 3 };

static double get_cpu_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static complex float *allocate_filled(const long sizes[RANK], long period) {
    complex float *values = md_alloc(RANK, sizes, sizeof *values);
    for (long i = 0; i < md_calc_size(RANK, sizes); i++)
        values[i] = i % period == 0;
    return values;
}

int main(int argument_count, char **arguments) {
    if (argument_count != 5)
        return 2;
    long sizes[RANK] = {strtol(arguments[3], NULL, 10), strtol(arguments[2], NULL, 10), 8};
    long image_sizes[RANK] = {sizes[0], sizes[1], 1}, strides[RANK], image_strides[RANK];
    md_calc_strides(RANK, strides, sizes, sizeof(complex float));
    md_calc_strides(RANK, image_strides, image_sizes, sizeof(complex float));
    complex float *sensitivities = allocate_filled(sizes, 1), *kspace = allocate_filled(sizes, 1);
    complex float *image = allocate_filled(image_sizes, 3), *result = allocate_filled(image_sizes, 1);
    complex float *mask = allocate_filled(image_sizes, 8);
    const struct operator_s *forward = fft_measure_create(RANK, sizes, IMAGE_AXES, true, false);
    const struct operator_s *backward = fft_measure_create(RANK, sizes, IMAGE_AXES, true, true);
    double min_seconds = INFINITY, deadline = get_cpu_seconds() + strtod(arguments[4], NULL);
    for (int run = 0; run < 5 || get_cpu_seconds() < deadline; run++) {
        double start = get_cpu_seconds();
        md_zmul2(RANK, sizes, strides, kspace, image_strides, image, strides, sensitivities);
        fft_exec(forward, kspace, kspace);
        md_zmul2(RANK, sizes, strides, kspace, strides, kspace, image_strides, mask);
        fft_exec(backward, kspace, kspace);
        md_clear(RANK, image_sizes, result, sizeof *result);
        md_zfmacc2(RANK, sizes, image_strides, result, strides, kspace, strides, sensitivities);
        min_seconds = fmin(min_seconds, get_cpu_seconds() - start);
    }
    printf("%s bart %.3f ms\n", arguments[1], 1e3 * min_seconds);
    return 0;
}
