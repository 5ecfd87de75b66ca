/* Symbolic analysis: the ordering, the elimination tree, the supernodes and their rows. Row i of the factor is the
 * union of the tree's paths from each of i's lower neighbors up to i (Liu, 1990). */
#include "core/arena.h"
#include "linalg/supernodal.h"

#include <metis.h>
#include <signal.h>
#include <string.h>

/* Relaxed supernodes store some zeros, for fewer and larger BLAS calls. */
enum { MAX_MERGED_SUBTREE_SIZE = 12, MIN_ELEMENTS_PER_ZERO = 8 };
enum { NONE = -1 };

_Static_assert(sizeof(idx_t) == sizeof(int32_t), "METIS must have 32-bit indices");

typedef struct {
    int size;
    int32_t *start, *neighbor;   /* the adjacency lists, by unknown */
    int32_t *column, *unknown;   /* the ordering and its inverse */
    int32_t *parent, *row_count; /* by column: the elimination tree, and the rows below the diagonal */
    int32_t *subtree_size, *mark, *cursor, *first_column;
} Symbolic;

static void clear_marks(const Symbolic *work) {
    memset(work->mark, NONE, (size_t)work->size * sizeof *work->mark);
}

/* METIS accepts neither loops nor duplicate edges. */
static void remove_duplicate_edges(const Symbolic *work) {
    clear_marks(work);
    int32_t count = 0;
    for (int vertex = 0; vertex < work->size; vertex++) {
        int32_t first = work->start[vertex];
        work->start[vertex] = count;
        work->mark[vertex] = vertex;
        for (int32_t i = first; i < work->start[vertex + 1]; i++)
            if (work->mark[work->neighbor[i]] != vertex)
                work->mark[work->neighbor[count++] = work->neighbor[i]] = vertex;
    }
    work->start[work->size] = count;
}

/* METIS replaces the SIGTERM handler, and restores it without its flags. */
static bool order_by_dissection(const Symbolic *work) {
    struct sigaction action;
    sigaction(SIGTERM, NULL, &action);
    idx_t size = work->size;
    int status = METIS_NodeND(&size, work->start, work->neighbor, NULL, NULL, work->unknown, work->column);
    sigaction(SIGTERM, &action, NULL);
    return status == METIS_OK;
}

static void build_tree(const Symbolic *work) {
    int32_t *ancestor = work->mark;
    for (int row = 0; row < work->size; row++) {
        work->parent[row] = ancestor[row] = NONE;
        for (int32_t i = work->start[work->unknown[row]]; i < work->start[work->unknown[row] + 1]; i++)
            for (int32_t column = work->column[work->neighbor[i]], next; column != NONE && column < row;
                 column = next) {
                next = ancestor[column];
                ancestor[column] = row;
                work->parent[column] = next == NONE ? row : work->parent[column];
            }
    }
    memset(work->subtree_size, 0, (size_t)work->size * sizeof *work->subtree_size);
    for (int column = 0; column < work->size; column++) {
        work->subtree_size[column]++;
        if (work->parent[column] != NONE)
            work->subtree_size[work->parent[column]] += work->subtree_size[column];
    }
}

/* Renumbers the columns so that each subtree is a range, which does not change the fill. */
static void apply_postorder(const Symbolic *work) {
    int32_t last_root = work->size - 1;
    for (int column = work->size - 1; column >= 0; column--) {
        int32_t *next = work->parent[column] == NONE ? &last_root : &work->cursor[work->parent[column]];
        work->column[work->unknown[column]] = *next;
        work->cursor[column] = *next - 1;
        *next -= work->subtree_size[column];
    }
    for (int unknown = 0; unknown < work->size; unknown++)
        work->unknown[work->column[unknown]] = unknown;
}

/* Returns false as soon as the factor exceeds the limit. */
static bool count_rows(const Symbolic *work) {
    int64_t total = 0;
    for (int row = 0; row < work->size && total <= MAX_FACTOR_ELEMENTS; row++) {
        work->mark[row] = row;
        for (int32_t i = work->start[work->unknown[row]]; i < work->start[work->unknown[row] + 1]; i++)
            for (int32_t column = work->column[work->neighbor[i]]; column < row && work->mark[column] != row;
                 column = work->parent[column]) {
                work->mark[column] = row;
                work->row_count[column]++;
                total++;
            }
    }
    return total <= MAX_FACTOR_ELEMENTS;
}

/* Returns the last column of the supernode that starts at `first`. */
static int find_last_column(const Symbolic *work, int first) {
    int last = first;
    for (int root = work->parent[first];
         root != NONE && root - work->subtree_size[root] + 1 == first && root - first < MAX_MERGED_SUBTREE_SIZE;
         root = work->parent[root])
        last = root;
    for (int64_t zero_count = 0; work->parent[last] == last + 1; last++) {
        int64_t width = last - first + 1, added = width * (work->row_count[last + 1] + 1 - work->row_count[last]);
        zero_count += added;
        if (added > 0 && zero_count * MIN_ELEMENTS_PER_ZERO > (width + 1) * (width / 2 + work->row_count[last + 1]))
            break;
    }
    return last;
}

/* Returns the size of the factor. */
static int64_t find_supernodes(const Symbolic *work, AnalysisHeader *header) {
    int64_t element_count = 0;
    for (int first = 0, last; first < work->size; first = last + 1) {
        last = find_last_column(work, first);
        work->first_column[++header->supernode_count] = last + 1;
        header->row_count += work->row_count[last];
        element_count += (last - first + INT64_C(1)) * (last - first + 1 + work->row_count[last]);
    }
    return element_count;
}

static void write_supernodes(const Symbolic *work, const Analysis *analysis) {
    memcpy(analysis->permutation, work->column, (size_t)work->size * sizeof *work->column);
    for (int s = 0; s < analysis->header.supernode_count; s++) {
        int32_t first = work->first_column[s], end = work->first_column[s + 1], row_count = work->row_count[end - 1];
        analysis->first_column[s + 1] = end;
        analysis->first_row[s + 1] = analysis->first_row[s] + row_count;
        analysis->offset[s + 1] = analysis->offset[s] + (end - first) * (end - first + row_count);
        work->cursor[s] = analysis->first_row[s];
        for (int column = first; column < end; column++)
            analysis->supernode[column] = s;
    }
}

static void write_rows(const Symbolic *work, const Analysis *analysis) {
    clear_marks(work);
    for (int row = 0; row < work->size; row++)
        for (int32_t i = work->start[work->unknown[row]]; i < work->start[work->unknown[row] + 1]; i++)
            for (int32_t s = analysis->supernode[work->column[work->neighbor[i]]];
                 s < analysis->supernode[row] && work->mark[s] != row;
                 s = analysis->supernode[work->parent[analysis->first_column[s + 1] - 1]]) {
                work->mark[s] = row;
                analysis->rows[work->cursor[s]++] = row;
            }
}

/* Returns the index of a row within a panel that has it. */
static int32_t find_row(const Supernode *panel, int32_t row) {
    int32_t low = 0, high = panel->height - 1;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (supernodal_get_row(panel, middle) < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void write_parent_indices(const Analysis *analysis) {
    for (int s = 0; s < analysis->header.supernode_count; s++)
        for (int32_t first = analysis->first_row[s], i = first; i < analysis->first_row[s + 1]; i++) {
            Supernode parent = supernodal_get_supernode(analysis, analysis->supernode[analysis->rows[first]]);
            analysis->parent_indices[i] = find_row(&parent, analysis->rows[i]);
        }
}

static void write_targets(const Entries *entries, const Analysis *analysis) {
    for (int64_t i = 0; i < entries->count; i++) {
        int32_t row = analysis->permutation[(int64_t)entries->rows[i] - 1],
                column = analysis->permutation[(int64_t)entries->columns[i] - 1];
        int32_t kind = row == column ? DIAGONAL_ENTRY : row > column ? LOWER_ENTRY : UPPER_ENTRY;
        int32_t lower = (int32_t)min64(row, column), upper = (int32_t)max64(row, column);
        Supernode panel = supernodal_get_supernode(analysis, analysis->supernode[lower]);
        int32_t offset = panel.offset + (lower - panel.first) * panel.height + find_row(&panel, upper);
        analysis->targets[i] = offset * TARGET_STRIDE + kind;
    }
}

static AnalysisHeader *analyze_pattern(const Symbolic *work, const Entries *entries, bool *is_too_large) {
    remove_duplicate_edges(work);
    if (!order_by_dissection(work))
        return NULL;
    build_tree(work);
    apply_postorder(work);
    build_tree(work);
    AnalysisHeader header = {.size = work->size, .entry_count = (int32_t)entries->count};
    *is_too_large = !count_rows(work) || find_supernodes(work, &header) > MAX_FACTOR_ELEMENTS - PANEL_PADDING;
    AnalysisHeader *buffer = *is_too_large ? NULL : calloc((size_t)supernodal_analysis_size(&header), sizeof(double));
    if (!buffer)
        return NULL;
    *buffer = header;
    Analysis analysis = supernodal_get_layout(buffer);
    write_supernodes(work, &analysis);
    write_rows(work, &analysis);
    write_parent_indices(&analysis);
    write_targets(entries, &analysis);
    return buffer;
}

AnalysisHeader *supernodal_analyze(const Entries *entries, int size, bool *is_too_large) {
    *is_too_large = size > MAX_FACTOR_ELEMENTS || entries->count > INT32_MAX / 2;
    if (*is_too_large)
        return NULL;
    Arena arena = {0};
    Symbolic work = {.size = size, .neighbor = arena_array(&arena, 2 * entries->count, sizeof(int32_t))};
    int32_t **arrays[] = {&work.start,        &work.column, &work.unknown, &work.parent,      &work.row_count,
                          &work.subtree_size, &work.mark,   &work.cursor,  &work.first_column};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i] = arena_array(&arena, size + 1, sizeof(int32_t));
    AnalysisHeader *analysis = NULL;
    if (!arena.failed) {
        entries_build_adjacency(entries, size, work.start, work.neighbor);
        analysis = analyze_pattern(&work, entries, is_too_large);
    }
    arena_free(&arena);
    return analysis;
}
