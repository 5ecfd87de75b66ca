/* The trajectory doubles, in a random direction, until it makes a U-turn. So that chains can share batches, the usual
 * recursion is an explicit stack: subtree 0 is the trajectory so far, and above it are the subtrees of the new half,
 * which merge like the digits of a binary counter. */
#include "infer/nuts.h"

#include <math.h>

typedef struct {
    double *first, *last, *sum; /* the velocities at both ends, in integration order, and the sum of all */
    double *sample;             /* one of its points, drawn in proportion to its weight */
    double log_weight;
    int depth;
} Subtree;

typedef struct Tree {
    Subtree subtrees[MAX_DEPTH + 1];
    double *opposite_end; /* the end that is not being extended */
    int top, max_depth;
    double direction, acceptance_sum;
} Tree;

Tree *nuts_allocate_trees(const Ensemble *ensemble, int depth, Arena *arena) {
    int64_t dimension = ensemble->dimension, width = ensemble->points.columns;
    Tree *trees = arena_array(arena, ensemble->points.rows, sizeof *trees);
    for (int64_t i = 0; !arena->failed && i < ensemble->points.rows; i++) {
        trees[i].max_depth = depth;
        trees[i].opposite_end = arena_matrix(arena, 1, width);
        for (Subtree *subtree = trees[i].subtrees; subtree <= trees[i].subtrees + depth; subtree++) {
            subtree->first = arena_matrix(arena, 1, dimension);
            subtree->last = arena_matrix(arena, 1, dimension);
            subtree->sum = arena_matrix(arena, 1, dimension);
            subtree->sample = arena_matrix(arena, 1, width);
        }
    }
    return trees;
}

static void swap_pointers(double **a, double **b) {
    double *swapped = *a;
    *a = *b;
    *b = swapped;
}

static void make_leaf(const Density *density, Subtree *subtree, const Walker *walker, double log_weight) {
    vector_copy(density->dimension, subtree->first, walker->velocity);
    vector_copy(density->dimension, subtree->last, walker->velocity);
    vector_copy(density->dimension, subtree->sum, walker->velocity);
    point_copy(density, subtree->sample, walker->proposal);
    subtree->log_weight = log_weight;
    subtree->depth = 0;
}

/* Returns whether the velocities at both ends have a positive dot product with the velocity sum a + b. */
static bool has_no_u_turn(int64_t dimension, const double *first, const double *last, const double *a,
                          const double *b) {
    return vector_dot(dimension, first, a) + vector_dot(dimension, first, b) > 0 &&
           vector_dot(dimension, last, a) + vector_dot(dimension, last, b) > 0;
}

/* Merges the top two subtrees, and returns whether the result has no U-turn. The two additional tests across the
 * junction detect U-turns that the first misses when a subtree spans nearly a full period, as for independent
 * normals. */
static bool merge_subtrees(int64_t dimension, Tree *tree, Rng *rng) {
    Subtree *newer = &tree->subtrees[tree->top--], *older = newer - 1;
    bool can_continue = has_no_u_turn(dimension, older->first, newer->last, older->sum, newer->sum) &&
                        has_no_u_turn(dimension, older->first, newer->first, older->sum, newer->first) &&
                        has_no_u_turn(dimension, older->last, newer->last, older->last, newer->sum);
    double total =
        fmax(older->log_weight, newer->log_weight) + log1p(exp(-fabs(older->log_weight - newer->log_weight)));
    double reference_log_weight =
        tree->top == 0 ? older->log_weight : total; /* biased progressive sampling at the top level */
    if (log(rng_uniform(rng)) < newer->log_weight - reference_log_weight)
        swap_pointers(&older->sample, &newer->sample);
    swap_pointers(&older->last, &newer->last);
    vector_add(dimension, older->sum, 1, newer->sum);
    older->log_weight = total;
    older->depth++;
    return can_continue;
}

static void choose_direction(const Density *density, Tree *tree, Walker *walker) {
    if (rng_uniform(&walker->rng) < 0.5)
        return;
    Subtree *trajectory = &tree->subtrees[0];
    double *temporary = tree->subtrees[1].sample;
    point_copy(density, temporary, walker->proposal);
    point_copy(density, walker->proposal, tree->opposite_end);
    swap_pointers(&tree->opposite_end, &tree->subtrees[1].sample);
    swap_pointers(&trajectory->first, &trajectory->last);
    vector_copy(density->dimension, walker->velocity, trajectory->last);
    tree->direction = -tree->direction;
}

static bool extend_trajectory(const Ensemble *ensemble, Tree *tree, Walker *walker) {
    if (tree->top == 0)
        choose_direction(ensemble->lockstep.density, tree, walker);
    leapfrog_begin_step(ensemble, walker, tree->direction * walker->step);
    return true;
}

static void begin_nuts(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    Walker *walker = &ensemble->walkers[index];
    Tree *tree = (Tree *)ensemble->move_data + index;
    hmc_begin_trajectory(ensemble, walker);
    make_leaf(ensemble->lockstep.density, &tree->subtrees[0], walker, 0);
    point_copy(ensemble->lockstep.density, tree->opposite_end, walker->point);
    tree->top = 0;
    tree->direction = 1;
    tree->acceptance_sum = 0;
    extend_trajectory(ensemble, tree, walker);
}

static bool resume_nuts(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    const Density *density = ensemble->lockstep.density;
    Walker *walker = &ensemble->walkers[index];
    Tree *tree = (Tree *)ensemble->move_data + index;
    double energy_error = leapfrog_end_step(ensemble, walker, tree->direction * walker->step);
    tree->acceptance_sum += exp(-fmax(energy_error, 0));
    bool can_continue = energy_error < INFINITY;
    if (can_continue)
        make_leaf(density, &tree->subtrees[++tree->top], walker, -energy_error);
    while (can_continue && tree->top > 0 && tree->subtrees[tree->top].depth == tree->subtrees[tree->top - 1].depth)
        can_continue = merge_subtrees(density->dimension, tree, &walker->rng);
    if (can_continue && tree->subtrees[0].depth < tree->max_depth)
        return extend_trajectory(ensemble, tree, walker);
    point_copy(density, walker->point, tree->subtrees[0].sample);
    walker->acceptance = tree->acceptance_sum / walker->evaluations;
    return false;
}

const Transition move_nuts = {begin_nuts, resume_nuts};
