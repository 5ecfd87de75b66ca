/* Fire spread by minimum travel time. With head rate R, eccentricity e and unit heading w, a displacement d takes
 *     (|d| - e w.d) / (R (1 - e) fuel),
 * and Dijkstra's algorithm finds the fastest path of straight steps between cell centers. A step is integrated through
 * every cell and weather period that it crosses, so travel times have the FIFO property that the algorithm requires.
 *
 * Near the heading the numerator is a small difference, and a fixed stencil would make narrow fires far too slow. Each
 * period therefore has its own stencil: the angle between two steps is split by their sum, as in the Stern-Brocot tree,
 * until a path along them costs at most a fraction MAX_DETOUR more than the straight line. Adjacent steps then have
 * determinant 1, so every cell between them is an integer combination of the two, and the bound holds at any
 * distance. */
#include "physics/fire.h"

#include <math.h>

#define MAX_DETOUR 0.015

/* The stencil capacities are about three times what FIRE_MAX_ELONGATION requires. */
enum { MAX_STEPS = 192, MAX_CROSSINGS = 2048, SETTLED = -1 };

typedef struct {
    int dy, dx;
} Offset;

/* A cell that a step crosses, and the fraction of the step's length within it. */
typedef struct {
    int index;
    double fraction;
} Crossing;

typedef struct {
    Offset offset;
    double length;
    int first, end; /* range in Stencil.crossing */
} Step;

/* A period's ellipse: e w, and R (1 - e). */
typedef struct {
    double dy, dx, rate;
} Ellipse;

typedef struct {
    int step_count, crossing_count, columns;
    Step step[MAX_STEPS];
    Crossing crossing[MAX_CROSSINGS];
} Stencil;

/* A 1-based binary min-heap of cells by arrival time. A cell's heap_index is 0 before insertion, and SETTLED after
 * removal. */
typedef struct {
    int count, *cell, *heap_index;
    double *arrival;
} ArrivalHeap;

static Ellipse make_ellipse(const FireWeather *weather) {
    double e = sqrt(1 - 1 / (weather->length_to_breadth * weather->length_to_breadth));
    return (Ellipse){-e * cos(weather->heading), e * sin(weather->heading), weather->head_rate * (1 - e)};
}

static double compute_travel_cost(const Ellipse *ellipse, double dy, double dx, double length) {
    return length - ellipse->dy * dy - ellipse->dx * dx;
}

/* If a step passes exactly through a corner, one adjacent cell gets a tiny fraction, so that a firebreak of diagonally
 * connected cells still blocks it. */
static void add_step(Stencil *stencil, Offset offset) {
    int rows = abs(offset.dy), columns = abs(offset.dx), row = 0, column = 0, first = stencil->crossing_count;
    if (stencil->step_count == MAX_STEPS || first + rows + columns >= MAX_CROSSINGS)
        return;
    for (double done = 0; done < 1;) {
        double next_row = row < rows ? (row + 0.5) / rows : 1;
        double next_column = column < columns ? (column + 0.5) / columns : 1;
        double next = fmin(next_row, next_column);
        int index = (offset.dy < 0 ? -row : row) * stencil->columns + (offset.dx < 0 ? -column : column);
        stencil->crossing[stencil->crossing_count++] = (Crossing){index, fmax(next - done, 1e-15)};
        row += next_row < next_column;
        column += next_row >= next_column;
        done = next;
    }
    stencil->step[stencil->step_count++] = (Step){offset, hypot(offset.dy, offset.dx), first, stencil->crossing_count};
}

/* Adds the steps from `a` (inclusive) to `b` (exclusive). The detour is largest near their bisector. */
static void add_steps_between(Stencil *stencil, const Ellipse *ellipse, Offset a, Offset b) {
    double length_a = hypot(a.dy, a.dx), length_b = hypot(b.dy, b.dx);
    double dy = a.dy / length_a + b.dy / length_b, dx = a.dx / length_a + b.dx / length_b;
    double straight = hypot(dy, dx);
    if (2 - straight <= MAX_DETOUR * compute_travel_cost(ellipse, dy, dx, straight)) {
        add_step(stencil, a);
        return;
    }
    Offset middle = {a.dy + b.dy, a.dx + b.dx};
    add_steps_between(stencil, ellipse, a, middle);
    add_steps_between(stencil, ellipse, middle, b);
}

static void make_stencil(Stencil *stencil, const Ellipse *ellipse) {
    static const Offset axes[] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}, {1, 0}};
    stencil->step_count = stencil->crossing_count = 0;
    for (int quadrant = 0; quadrant < 4; quadrant++)
        add_steps_between(stencil, ellipse, axes[quadrant], axes[quadrant + 1]);
}

static void heap_store(ArrivalHeap *heap, int heap_index, int cell) {
    heap->cell[heap_index] = cell;
    heap->heap_index[cell] = heap_index;
}

static void heap_decrease_key(ArrivalHeap *heap, int cell, double time) {
    int heap_index = heap->heap_index[cell] ? heap->heap_index[cell] : ++heap->count;
    for (; heap_index > 1 && heap->arrival[heap->cell[heap_index / 2]] > time; heap_index /= 2)
        heap_store(heap, heap_index, heap->cell[heap_index / 2]);
    heap_store(heap, heap_index, cell);
    heap->arrival[cell] = time;
}

static int heap_pop(ArrivalHeap *heap) {
    int first = heap->cell[1], last = heap->cell[heap->count--], heap_index = 1;
    for (int child = 2; child <= heap->count; heap_index = child, child *= 2) {
        child += child < heap->count && heap->arrival[heap->cell[child + 1]] < heap->arrival[heap->cell[child]];
        if (heap->arrival[heap->cell[child]] >= heap->arrival[last])
            break;
        heap_store(heap, heap_index, heap->cell[child]);
    }
    heap_store(heap, heap_index, last);
    heap->heap_index[first] = SETTLED;
    return first;
}

/* The mean of 1 / fuel along a step from a cell. */
static double compute_mean_slowness(const Stencil *stencil, const Step *step, const double *fuel) {
    double sum = 0;
    for (int i = step->first; i < step->end; i++)
        sum += stencil->crossing[i].fraction / fabs(fuel[stencil->crossing[i].index]);
    return sum;
}

/* Returns the arrival time of a step that starts at `time` in `period`. Integration stops at `limit`. */
static double compute_step_arrival(const Fire *fire, const Ellipse *ellipses, const Step *step, double remaining,
                                   int period, double time, double limit) {
    for (; period < fire->periods && time < limit; period++) {
        const Ellipse *ellipse = &ellipses[period];
        double speed = ellipse->rate / compute_travel_cost(ellipse, step->offset.dy, step->offset.dx, step->length);
        double end = (period + 1) * (fire->hours / fire->periods);
        if (remaining <= speed * (end - time))
            return time + remaining / speed;
        remaining -= speed * (end - time);
        time = end;
    }
    return limit;
}

static void run_dijkstra(const Fire *fire, const Ellipse *ellipses, Stencil *stencil, ArrivalHeap *heap) {
    for (int current = -1; heap->count > 0;) {
        int cell = heap_pop(heap), row = cell / fire->columns, column = cell % fire->columns;
        double time = heap->arrival[cell];
        int period = (int)fmin(time / fire->hours * fire->periods, fire->periods - 1);
        if (period != current)
            make_stencil(stencil, &ellipses[period]);
        current = period;
        for (const Step *step = stencil->step; step < stencil->step + stencil->step_count; step++) {
            int to_row = row + step->offset.dy, to_column = column + step->offset.dx;
            int to = to_row * fire->columns + to_column;
            if (to_row < 0 || to_row >= fire->rows || to_column < 0 || to_column >= fire->columns ||
                heap->heap_index[to] == SETTLED)
                continue;
            double slowness = compute_mean_slowness(stencil, step, fire->fuel + cell);
            double end = compute_step_arrival(fire, ellipses, step, slowness, period, time, heap->arrival[to]);
            if (end < heap->arrival[to])
                heap_decrease_key(heap, to, end);
        }
    }
}

static bool check_fire(const Fire *fire, Error *error) {
    if (fire->row < 0 || fire->row >= fire->rows || fire->column < 0 || fire->column >= fire->columns)
        return fail(error, "the ignition lies outside the %dx%d cells", fire->rows, fire->columns);
    if (!(fire->ignition >= 0 && fire->ignition < fire->hours && isfinite(fire->hours)))
        return fail(error, "the ignition must be from hour 0 to before %g, but is at %g", fire->hours, fire->ignition);
    for (const FireWeather *weather = fire->weather; weather < fire->weather + fire->periods; weather++) {
        if (!(weather->head_rate >= 0 && isfinite(weather->head_rate) && isfinite(weather->heading)))
            return fail(error, "the head's rate must be finite and at least 0, and its heading finite");
        if (!(weather->length_to_breadth >= 1 && weather->length_to_breadth <= FIRE_MAX_ELONGATION))
            return fail(error, "length_to_breadth must be from 1 to %d, but is %g", FIRE_MAX_ELONGATION,
                        weather->length_to_breadth);
    }
    for (int cell = 0; cell < fire->rows * fire->columns; cell++)
        if (!(fire->fuel[cell] >= 0 && isfinite(fire->fuel[cell])))
            return fail(error, "the fuel must be finite and at least 0, but row %d, column %d is %g",
                        cell / fire->columns + 1, cell % fire->columns + 1, fire->fuel[cell]);
    return fire->fuel[fire->row * fire->columns + fire->column] > 0 || fail(error, "there is no fuel at the ignition");
}

bool fire_spread(const Fire *fire, double *arrival, Error *error) {
    if (!check_fire(fire, error))
        return false;
    size_t cells = (size_t)fire->rows * fire->columns;
    ArrivalHeap heap = {0, calloc(cells + 1, sizeof(int)), calloc(cells, sizeof(int)), arrival};
    Ellipse *ellipses = calloc(fire->periods, sizeof *ellipses);
    bool allocated = heap.cell && heap.heap_index && ellipses;
    if (allocated) {
        Stencil stencil = {.columns = fire->columns};
        for (int period = 0; period < fire->periods; period++)
            ellipses[period] = make_ellipse(&fire->weather[period]);
        for (size_t cell = 0; cell < cells; cell++)
            arrival[cell] = fire->containment_time ? fmin(fire->containment_time[cell], fire->hours) : fire->hours;
        heap_decrease_key(&heap, fire->row * fire->columns + fire->column, fire->ignition);
        run_dijkstra(fire, ellipses, &stencil, &heap);
        for (size_t cell = 0; cell < cells; cell++)
            arrival[cell] = heap.heap_index[cell] == SETTLED ? arrival[cell] : fire->hours;
    }
    free(heap.cell);
    free(heap.heap_index);
    free(ellipses);
    return allocated || fail(error, "not enough memory");
}
