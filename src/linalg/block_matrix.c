#include "linalg/block_matrix.h"

bool block_matrix_create(BlockMatrix *matrix, int32_t row_count, int32_t column_count, int height, int width) {
    *matrix = (BlockMatrix){row_count,
                            column_count,
                            height,
                            width,
                            .start = calloc(row_count + 1U, sizeof(int32_t)),
                            .position = malloc((column_count + 1U) * sizeof(int32_t))};
    if (matrix->position)
        memset(matrix->position, -1, (size_t)column_count * sizeof(int32_t));
    return matrix->start && matrix->position && block_matrix_reserve(matrix, 1);
}

void block_matrix_free(BlockMatrix *matrix) {
    free(matrix->start);
    free(matrix->column);
    free(matrix->values);
    free(matrix->position);
    *matrix = (BlockMatrix){0};
}

bool block_matrix_reserve(BlockMatrix *matrix, int64_t block_count) {
    if (matrix->block_count + block_count <= matrix->capacity)
        return true;
    int64_t capacity = matrix->block_count * INT64_C(3) / 2 + block_count;
    size_t bytes = (size_t)(capacity * matrix->height * matrix->width) * sizeof(double);
    int32_t *column = capacity <= INT32_MAX ? realloc(matrix->column, (size_t)capacity * sizeof *column) : NULL;
    matrix->column = column ? column : matrix->column;
    double *values = column ? realloc(matrix->values, bytes) : NULL;
    if (!values)
        return false;
    advise_huge_pages(values, bytes);
    matrix->values = values;
    matrix->capacity = (int32_t)capacity;
    return true;
}

bool block_matrix_assemble(BlockMatrix *matrix, const Entries *entries, int32_t node_count, int component_count) {
    int32_t *first = calloc(node_count + 2U, sizeof *first);
    int32_t *order = entries->count <= INT32_MAX ? calloc((size_t)entries->count, sizeof *order) : NULL;
    bool ok = block_matrix_create(matrix, node_count, node_count, component_count, component_count) && first && order;
    for (int64_t i = 0; ok && i < entries->count; i++)
        first[((int32_t)entries->rows[i] - 1) % node_count + 2]++;
    for (int32_t node = 1; ok && node <= node_count; node++)
        first[node + 1] += first[node];
    for (int32_t i = 0; ok && i < entries->count; i++)
        order[first[((int32_t)entries->rows[i] - 1) % node_count + 1]++] = i;
    for (int32_t node = 0; ok && node < node_count; matrix->start[++node] = matrix->block_count) {
        ok = block_matrix_reserve(matrix, first[node + 1] - first[node]);
        for (int32_t i = first[node]; ok && i < first[node + 1]; i++) {
            int32_t row = (int32_t)entries->rows[order[i]] - 1, column = (int32_t)entries->columns[order[i]] - 1;
            double *block = block_matrix_insert(matrix, node, column % node_count, component_count * component_count);
            block[row / node_count * component_count + column / node_count] += entries->values[order[i]];
        }
    }
    free(first);
    free(order);
    return ok;
}

bool block_matrix_transpose(BlockMatrix *result, const BlockMatrix *matrix) {
    if (!block_matrix_create(result, matrix->column_count, matrix->row_count, matrix->width, matrix->height) ||
        !block_matrix_reserve(result, matrix->block_count))
        return false;
    result->block_count = matrix->block_count;
    for (int32_t i = 0; i < matrix->block_count; i++)
        result->start[matrix->column[i]]++;
    for (int32_t row = 0; row < result->row_count; row++)
        result->start[row + 1] += result->start[row];
    int64_t area = matrix->height * matrix->width;
    for (int32_t row = matrix->row_count - 1; row >= 0; row--)
        for (int32_t i = matrix->start[row]; i < matrix->start[row + 1]; i++) {
            int32_t index = --result->start[matrix->column[i]];
            result->column[index] = row;
            for (int64_t r = 0; r < matrix->height; r++)
                for (int64_t c = 0; c < matrix->width; c++)
                    result->values[index * area + c * matrix->height + r] =
                        matrix->values[i * area + r * matrix->width + c];
        }
    return true;
}
