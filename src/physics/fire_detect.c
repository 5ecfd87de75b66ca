/* Satellite detection of a fire. The radiative power of each cell is integrated over a lattice of pixels, a part of it
 * is added again in the smoke plume, and a pixel detects fire if its noisy power exceeds a threshold.
 *
 * A front takes time to cross a cell, from halfway after its earliest neighbor to halfway before its latest. The cell
 * ignites uniformly over that interval, so a slow front radiates steadily however coarse the cells are. */
#include "physics/fire.h"

#include <math.h>

#define MIN_CROSSING_HOURS 0.02
#define PLUME_LENGTH_EXPONENT 0.3
#define MAX_PLUME_SCALE 2.0
#define PLUME_LOG_SD 0.2
#define MIN_PLUME_SOURCE 0.1 /* relative to the brightest pixel */

enum { PLUME_STEP_COUNT = 8, MAX_DECAY_EXPONENT = 16, NOISE_SD_LIMIT = 4 };

/* Pixel coordinates are (row, column) rotated about the map's center and divided by the pixel's size. */
typedef struct {
    FireRaster surface, smoke;
    double cosine, sine, center_row, center_column, origin_row, origin_column;
} Lattice;

void fire_add_box(const FireRaster *raster, FireBox box, const double *values) {
    double top = fmax(box.row - box.height / 2, 0), bottom = fmin(box.row + box.height / 2, raster->rows);
    double left = fmax(box.column - box.width / 2, 0), right = fmin(box.column + box.width / 2, raster->columns);
    if (!(top < bottom && left < right))
        return;
    for (int row = (int)top; row < bottom; row++) {
        double height = (row + 1 < bottom ? row + 1 : bottom) - (row > top ? row : top);
        for (int column = (int)left; column < right; column++) {
            double area = height * ((column + 1 < right ? column + 1 : right) - (column > left ? column : left));
            double *cell = raster->data + ((size_t)row * raster->columns + column) * raster->channels;
            for (int channel = 0; channel < raster->channels; channel++)
                cell[channel] += area * values[channel];
        }
    }
}

static void distribute_power(const FireRaster *raster, FireBox box, double power) {
    double density = power / (box.height * box.width);
    fire_add_box(raster, box, &density);
}

static double compute_decay(double age, double time_constant) {
    return age <= 0 ? 1 : age > MAX_DECAY_EXPONENT * time_constant ? 0 : exp(-age / time_constant);
}

/* The fraction of its energy that a point has not yet released at an age. */
static double compute_remaining_fraction(const FireRadiation *radiation, double cooling_hours, double age) {
    double flaming_fraction = 1 - radiation->smoldering_fraction - radiation->residual_fraction;
    return flaming_fraction * compute_decay(age, radiation->flaming_hours) +
           radiation->smoldering_fraction * compute_decay(age, cooling_hours) +
           radiation->residual_fraction * compute_decay(age, radiation->residual_hours);
}

static double compute_cell_power(const FireRadiation *radiation, int row, int column, double hours) {
    int cell = row * radiation->columns + column;
    const double *arrival = radiation->arrival + cell;
    if (isinf(*arrival))
        return 0;
    double neighbors[] = {row > 0 ? arrival[-radiation->columns] : INFINITY,
                          row + 1 < radiation->rows ? arrival[radiation->columns] : INFINITY,
                          column > 0 ? arrival[-1] : INFINITY, column + 1 < radiation->columns ? arrival[1] : INFINITY};
    double cooling_hours = radiation->cooling_hours[cell], earliest = *arrival, latest = *arrival;
    for (int i = 0; i < 4; i++) {
        double time = isinf(neighbors[i]) ? *arrival + 2 * radiation->edge_factor * cooling_hours : neighbors[i];
        earliest = time < earliest ? time : earliest;
        latest = time > latest ? time : latest;
    }
    double start = (*arrival + earliest) / 2, end = (*arrival + latest) / 2 + MIN_CROSSING_HOURS;
    if (hours <= start)
        return 0;
    double released = compute_remaining_fraction(radiation, cooling_hours, hours - end) -
                      compute_remaining_fraction(radiation, cooling_hours, hours - start);
    return radiation->energy[cell] * released / (end - start);
}

static void add_surface_power(const Lattice *lattice, const FireRadiation *radiation, const FireImage *image) {
    FireBox box = {.height = 1 / image->height + 2 * image->blur, .width = 1 / image->width + 2 * image->blur};
    for (int row = 0; row < radiation->rows; row++)
        for (int column = 0; column < radiation->columns; column++) {
            double power = compute_cell_power(radiation, row, column, image->hours);
            if (power <= 0)
                continue;
            double dy = row - lattice->center_row, dx = column - lattice->center_column;
            box.row = lattice->origin_row + (lattice->cosine * dy + lattice->sine * dx) / image->height;
            box.column = lattice->origin_column + (lattice->cosine * dx - lattice->sine * dy) / image->width;
            distribute_power(&lattice->surface, box, power);
        }
}

static void add_plume(const Lattice *lattice, const FireImage *image, FireBox source, double scale, double power) {
    double dy = scale * (lattice->cosine * image->plume_dy + lattice->sine * image->plume_dx) / image->height;
    double dx = scale * (lattice->cosine * image->plume_dx - lattice->sine * image->plume_dy) / image->width;
    for (int step = 1; step <= PLUME_STEP_COUNT; step++) {
        double fraction = (double)step / PLUME_STEP_COUNT, diameter = 2 * scale * image->plume_radius * sqrt(fraction);
        FireBox box = {source.row + fraction * dy, source.column + fraction * dx, 1 + diameter / image->height,
                       1 + diameter / image->width};
        distribute_power(&lattice->smoke, box, power / PLUME_STEP_COUNT);
    }
}

/* Adds a halo around every bright pixel, and a plume from the brightest. */
static void add_smoke_power(const Lattice *lattice, const FireImage *image) {
    int columns = lattice->surface.columns, pixel_count = lattice->surface.rows * columns;
    const double *surface = lattice->surface.data;
    double total = 0, maximum = 0, source_total = 0;
    for (int pixel = 0; pixel < pixel_count; pixel++) {
        total += surface[pixel];
        maximum = surface[pixel] > maximum ? surface[pixel] : maximum;
    }
    for (int pixel = 0; pixel < pixel_count; pixel++)
        source_total += surface[pixel] > MIN_PLUME_SOURCE * maximum ? surface[pixel] : 0;
    double scale = fmin(pow(total / image->plume_power, PLUME_LENGTH_EXPONENT), MAX_PLUME_SCALE);
    double plume_total = image->plume_fraction * total * 2 * total / (total + image->plume_power);
    for (int pixel = 0; pixel < pixel_count; pixel++) {
        if (surface[pixel] <= image->threshold)
            continue;
        int row = pixel / columns;
        FireBox box = {row + 0.5, pixel % columns + 0.5, 3, 3};
        distribute_power(&lattice->smoke, box, image->halo_fraction * surface[pixel]);
        if (plume_total > 0 && surface[pixel] > MIN_PLUME_SOURCE * maximum)
            add_plume(lattice, image, box, scale, plume_total * surface[pixel] / source_total);
    }
}

static int threshold_pixels(const Lattice *lattice, const FireImage *image, Rng *rng, FirePixel *pixels) {
    int count = 0;
    double min_power = image->threshold * exp(-NOISE_SD_LIMIT * fmax(image->log_sd, PLUME_LOG_SD));
    for (int row = 0, pixel = 0; row < lattice->surface.rows; row++)
        for (int column = 0; column < lattice->surface.columns; column++, pixel++) {
            double surface = lattice->surface.data[pixel], smoke = lattice->smoke.data[pixel];
            if (surface + smoke < min_power)
                continue;
            double noise = rng_normal(rng);
            double power =
                surface * exp(image->log_sd * (noise - image->log_sd / 2)) + smoke * exp(PLUME_LOG_SD * noise);
            double along = (row + 0.5 - lattice->origin_row) * image->height;
            double across = (column + 0.5 - lattice->origin_column) * image->width;
            if (power > image->threshold)
                pixels[count++] =
                    (FirePixel){lattice->center_row + lattice->cosine * along - lattice->sine * across,
                                lattice->center_column + lattice->sine * along + lattice->cosine * across, power};
        }
    return count;
}

bool fire_detect(const FireRadiation *radiation, const FireImage *image, Rng *rng, FirePixel **pixels, int *count,
                 Error *error) {
    Lattice lattice = {.cosine = cos(image->angle), .sine = sin(image->angle)};
    double plume_length = hypot(image->plume_dy, image->plume_dx) + image->plume_radius;
    double margin = image->plume_fraction > 0 ? 2 * MAX_PLUME_SCALE * plume_length : 0;
    double skew = fabs(lattice.sine);
    double rows = (radiation->rows + skew * radiation->columns + margin) / image->height + 6;
    double columns = (radiation->columns + skew * radiation->rows + margin) / image->width + 6;
    if (!(image->height > 0 && image->width > 0 && rows <= FIRE_MAX_SIDE && columns <= FIRE_MAX_SIDE))
        return fail(error, "the image has %gx%g pixels, expected at most %d per axis", rows, columns, FIRE_MAX_SIDE);
    size_t pixel_count = (size_t)rows * (size_t)columns;
    double *powers = calloc(2 * pixel_count, sizeof *powers);
    *pixels = powers ? malloc(pixel_count * sizeof **pixels) : NULL;
    if (*pixels) {
        lattice.surface = (FireRaster){(int)rows, (int)columns, 1, powers};
        lattice.smoke = (FireRaster){(int)rows, (int)columns, 1, powers + pixel_count};
        lattice.center_row = (radiation->rows - 1) / 2.0;
        lattice.center_column = (radiation->columns - 1) / 2.0;
        lattice.origin_row = rows / 2 - rng_uniform(rng);
        lattice.origin_column = columns / 2 - rng_uniform(rng);
        add_surface_power(&lattice, radiation, image);
        add_smoke_power(&lattice, image);
        *count = threshold_pixels(&lattice, image, rng, *pixels);
    }
    free(powers);
    return *pixels || fail(error, "not enough memory");
}
