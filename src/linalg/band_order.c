/* Cuthill-McKee ordering: breadth-first search of the matrix's adjacency graph from a pseudo-peripheral vertex,
 * visiting neighbors by increasing degree. Entries then connect only equal or adjacent levels of the search. */
#include "linalg/band.h"

/* Each search starts at the last vertex of the previous one, which approaches a pseudo-peripheral vertex. */
enum { SEARCH_COUNT = 3 };

typedef struct {
    int *start, *neighbor, *queue, *visits;
} AdjacencyGraph;

void entries_build_adjacency(const Entries *entries, int size, int32_t *start, int32_t *neighbor) {
    for (int64_t i = 0; i < entries->count; i++) {
        start[(int64_t)entries->rows[i] - 1]++;
        start[(int64_t)entries->columns[i] - 1]++;
    }
    for (int vertex = 1; vertex <= size; vertex++)
        start[vertex] += start[vertex - 1];
    for (int64_t i = 0; i < entries->count; i++) {
        int row = (int)entries->rows[i] - 1, column = (int)entries->columns[i] - 1;
        neighbor[--start[row]] = column;
        neighbor[--start[column]] = row;
    }
}

static int compare_degrees(const void *first, const void *second, void *starts) {
    const int *start = starts;
    int a = *(const int *)first, b = *(const int *)second;
    int64_t difference = (start[a + 1] - start[a]) - (start[b + 1] - start[b]);
    return difference ? (difference > 0) - (difference < 0) : a - b;
}

/* Writes the connected component of `root` to the queue from index `first`, and returns the end index. */
static int search_breadth_first(const AdjacencyGraph *graph, int root, int first) {
    int *queue = graph->queue, end = first, visit = ++graph->visits[root];
    queue[end++] = root;
    for (int next = first; next < end; next++) {
        int level_start = end;
        for (int64_t i = graph->start[queue[next]]; i < graph->start[queue[next] + 1]; i++)
            if (graph->visits[graph->neighbor[i]] < visit)
                graph->visits[queue[end++] = graph->neighbor[i]] = visit;
        qsort_r(queue + level_start, (size_t)(end - level_start), sizeof *queue, compare_degrees, graph->start);
    }
    return end;
}

bool band_order(const Entries *entries, int size, double *permutation) {
    AdjacencyGraph graph = {calloc((size_t)size + 1, sizeof(int)), calloc(2 * (size_t)entries->count, sizeof(int)),
                            calloc((size_t)size, sizeof(int)), calloc((size_t)size, sizeof(int))};
    bool ok = entries->count <= INT32_MAX / 2 && graph.start && graph.neighbor && graph.queue && graph.visits;
    if (ok)
        entries_build_adjacency(entries, size, graph.start, graph.neighbor);
    for (int vertex = 0, numbered = 0; ok && vertex < size; vertex++) {
        int end = numbered;
        while (graph.visits[vertex] < SEARCH_COUNT)
            end = search_breadth_first(&graph, end > numbered ? graph.queue[end - 1] : vertex, numbered);
        for (; numbered < end; numbered++)
            permutation[graph.queue[numbered]] = numbered + 1;
    }
    free(graph.start);
    free(graph.neighbor);
    free(graph.queue);
    free(graph.visits);
    return ok;
}
