/* Morphological dilation by a disc, row by row: a cell is covered if, in some row within the radius, the horizontal
 * distance to the nearest nonzero cell is at most the disc's half-chord in that row. */
#include "physics/fire.h"

#include <math.h>

static void compute_row_distances(int columns, const double *mask, double *distance) {
    for (int column = 0; column < columns; column++)
        distance[column] = mask[column] != 0 ? 0 : column > 0 ? distance[column - 1] + 1 : INFINITY;
    for (int column = columns - 2; column >= 0; column--)
        distance[column] = fmin(distance[column], distance[column + 1] + 1);
}

bool fire_dilate(int rows, int columns, const double *mask, double radius, double *dilated, Error *error) {
    if (!(radius >= 0 && radius <= FIRE_MAX_SIDE))
        return fail(error, "the radius must be from 0 to %d cells, but is %g", FIRE_MAX_SIDE, radius);
    double *distance = calloc(columns, sizeof *distance);
    if (!distance)
        return fail(error, "not enough memory");
    for (int cell = 0; cell < rows * columns; cell++)
        dilated[cell] = 0;
    for (int row = 0, row_radius = (int)radius; row < rows; row++) {
        compute_row_distances(columns, mask + row * columns, distance);
        for (int64_t to = max64(row - row_radius, 0); to <= min64(row + row_radius, rows - 1); to++) {
            double chord = sqrt(radius * radius - (double)((to - row) * (to - row))), *line = dilated + to * columns;
            for (int column = 0; column < columns; column++)
                line[column] = distance[column] <= chord ? 1 : line[column];
        }
    }
    free(distance);
    return true;
}
