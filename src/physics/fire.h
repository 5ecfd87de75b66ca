/* Wildfire on a grid of square cells. Maps are row-major with row 0 at the north, lengths are in cells and times in
 * hours. */
#pragma once

#include "core/base.h"
#include "core/error.h"
#include "core/random.h"

/* The weather of one period. From a point, fire grows as an ellipse with that point at its rear focus. */
typedef struct {
    double head_rate;         /* downwind, for fuel = 1; non-negative */
    double heading;           /* of the head, in radians clockwise from north */
    double length_to_breadth; /* from 1 to FIRE_MAX_ELONGATION */
} FireWeather;

enum { FIRE_MAX_ELONGATION = 8, FIRE_MAX_SIDE = 4096 };

typedef struct {
    int rows, columns;
    const double *fuel;             /* multiplies the rate in each cell; 0 does not burn */
    const double *containment_time; /* the hour after which each cell cannot ignite, or NULL */
    int periods;
    const FireWeather *weather; /* equal periods that fill 0 to `hours` */
    double hours;
    int row, column; /* of the ignition */
    double ignition;
} Fire;

/* Computes the arrival time at each cell center, or `hours` where the fire does not arrive. */
bool fire_spread(const Fire *fire, double *arrival, Error *error);

/* Sets `dilated` to 1 within `radius` of a nonzero cell of `mask`, and to 0 elsewhere. */
bool fire_dilate(int rows, int columns, const double *mask, double radius, double *dilated, Error *error);

/* The radiation of burned ground. A cell releases its energy as the sum of three exponential decays with age: flaming,
 * smoldering, and the residual burning of heavy fuel. */
typedef struct {
    int rows, columns;
    const double *arrival;       /* infinite where unburned */
    const double *energy;        /* in MW h */
    const double *cooling_hours; /* the time constant of smoldering */
    double flaming_hours, residual_hours;
    double smoldering_fraction, residual_fraction; /* of the energy */
    double edge_factor;                            /* the fire's final edge burns for this many cooling times */
} FireRadiation;

/* One image by a sensor. Its pixels form a rotated lattice with a random phase. */
typedef struct {
    double hours;
    double height, width, angle; /* of a pixel, along the track and the scan */
    double blur;                 /* the half-width of the point spread function, in pixels */
    double halo_fraction;        /* of a pixel's power that its eight neighbors receive */
    double threshold;            /* of detection, in MW */
    double log_sd;               /* of a pixel's power */
    /* The plume of a fire of `plume_power` MW. It grows with the fire's power, and widens along its displacement. */
    double plume_power, plume_fraction, plume_dy, plume_dx, plume_radius;
} FireImage;

typedef struct {
    double row, column, power;
} FirePixel;

/* Draws the pixels that detect fire. The caller frees `*pixels`. */
bool fire_detect(const FireRadiation *radiation, const FireImage *image, Rng *rng, FirePixel **pixels, int *count,
                 Error *error);

/* An image with channels last, whose cell (i, j) spans [i, i + 1] x [j, j + 1]. */
typedef struct {
    int rows, columns, channels;
    double *data;
} FireRaster;

typedef struct {
    double row, column, height, width; /* its center and its size */
} FireBox;

/* Adds to each cell `values`, one for each channel, times the fraction of the cell that the box covers. */
void fire_add_box(const FireRaster *raster, FireBox box, const double *values);

/* The distribution of each cell's arrival time, as the logit of having burned by each of some times. */
typedef struct {
    int time_count, size;
    const double *hours; /* ascending */
    const float *logits; /* time_count x size x size, nondecreasing in time */
    double unburned_hours;
} FireMarginals;

/* Computes the time at which each cell's logit, interpolated linearly in time, reaches a threshold. `thresholds` is a
 * square map of at least 2x2 points that span the same area, and is interpolated bilinearly. */
void fire_invert_marginals(const FireMarginals *marginals, int threshold_size, const double *thresholds,
                           float *arrival);
