/* Right-looking factorization: each panel is factored, and its outer product is subtracted from later panels.
 * A script can pass any array as an analysis, so every index in one is validated before use. */
#include "linalg/panels.h"

#include <string.h>

int64_t supernodal_analysis_size(const AnalysisHeader *header) {
    int64_t count = 2 * (int64_t)header->size + 3 * (header->supernode_count + INT64_C(1)) +
                    2 * (int64_t)header->row_count + header->entry_count;
    return divide_up((int64_t)sizeof *header + count * (int64_t)sizeof(int32_t), sizeof(double));
}

Analysis supernodal_get_layout(const void *buffer) {
    Analysis analysis = {.header = *(const AnalysisHeader *)buffer};
    analysis.permutation = (int32_t *)((const AnalysisHeader *)buffer + 1);
    analysis.supernode = analysis.permutation + analysis.header.size;
    analysis.first_column = analysis.supernode + analysis.header.size;
    analysis.first_row = analysis.first_column + analysis.header.supernode_count + 1;
    analysis.offset = analysis.first_row + analysis.header.supernode_count + 1;
    analysis.rows = analysis.offset + analysis.header.supernode_count + 1;
    analysis.parent_indices = analysis.rows + analysis.header.row_count;
    analysis.targets = analysis.parent_indices + analysis.header.row_count;
    return analysis;
}

/* The earlier supernodes must be valid. */
static bool is_valid_supernode(const Analysis *analysis, int s) {
    int64_t first = analysis->first_column[s], end = analysis->first_column[s + 1];
    int64_t first_row = analysis->first_row[s], end_row = analysis->first_row[s + 1];
    int32_t size = analysis->header.size;
    bool valid = first < end && end <= size && first_row <= end_row && end_row <= analysis->header.row_count &&
                 analysis->offset[s + 1] == analysis->offset[s] + (end - first) * (end - first + end_row - first_row);
    for (int64_t column = first; valid && column < end; column++)
        valid = analysis->supernode[column] == s && (uint32_t)analysis->permutation[column] < (uint32_t)size;
    for (int64_t i = first_row, previous = end - 1; valid && i < end_row; previous = analysis->rows[i++])
        valid = analysis->rows[i] > previous && analysis->rows[i] < size;
    return valid;
}

bool supernodal_parse(const void *buffer, int64_t length, Analysis *analysis) {
    const AnalysisHeader *header = buffer;
    if (length * (int64_t)sizeof(double) < (int64_t)sizeof *header || header->size < 1 ||
        header->size > MAX_FACTOR_ELEMENTS || header->supernode_count < 1 || header->row_count < 0 ||
        header->entry_count < 0 || supernodal_analysis_size(header) != length)
        return false;
    *analysis = supernodal_get_layout(buffer);
    bool valid = analysis->first_column[0] == 0 && analysis->first_row[0] == 0 && analysis->offset[0] == 0 &&
                 analysis->first_column[header->supernode_count] == header->size;
    for (int s = 0; valid && s < header->supernode_count; s++)
        valid = is_valid_supernode(analysis, s);
    return valid;
}

bool supernodal_check_tree(const Analysis *analysis) {
    for (int s = 0; s < analysis->header.supernode_count; s++) {
        Supernode panel = supernodal_get_supernode(analysis, s);
        Supernode parent = supernodal_get_supernode(analysis, panel.row_count ? analysis->supernode[panel.rows[0]] : s);
        for (int64_t i = 0; i < panel.row_count; i++) {
            int32_t index = panel.parent_indices[i];
            if (index < 0 || index >= parent.height || supernodal_get_row(&parent, index) != panel.rows[i])
                return false;
        }
    }
    return true;
}

int64_t supernodal_scratch_size(const Analysis *analysis, int64_t rhs_count) {
    int64_t row_count = 0, size = analysis->header.size + (int64_t)PANEL_PADDING;
    for (int s = 0; rhs_count == 0 && s < analysis->header.supernode_count; s++)
        row_count = max64(row_count, analysis->first_row[s + 1] - analysis->first_row[s]);
    return row_count * row_count + size * (rhs_count > 1 ? MAX_RHS_BLOCK + 1 : 5);
}

/* Sums the values into the factor, each times the weight of its kind. Returns false if a target is out of bounds. */
static bool assemble_entries(const Analysis *analysis, const double *values, const double weights[TARGET_STRIDE],
                             double *factor) {
    uint32_t size = (uint32_t)supernodal_factor_size(analysis);
    memset(factor, 0, size * sizeof *factor);
    for (int64_t i = 0; i < analysis->header.entry_count; i++) {
        uint32_t target = (uint32_t)analysis->targets[i];
        if (target / TARGET_STRIDE >= size - PANEL_PADDING)
            return false;
        factor[target / TARGET_STRIDE] += weights[target % TARGET_STRIDE] * values[i];
    }
    return true;
}

int supernodal_factor(const Analysis *analysis, const double *values, double *factor, double *scratch) {
    const PanelLoops *loops = ISA_DISPATCH(panel_loops);
    double *diagonal_roots = scratch, *workspace = scratch + analysis->header.size;
    if (!supernodal_check_tree(analysis) ||
        !assemble_entries(analysis, values, (double[TARGET_STRIDE]){1, -1, 1}, factor) ||
        !loops->is_symmetric(analysis, factor, diagonal_roots, workspace))
        return 0;
    int sign = factor[0] < 0 ? -1 : 1;
    assemble_entries(analysis, values, (double[TARGET_STRIDE]){sign, 0, sign}, factor);
    for (int s = 0; s < analysis->header.supernode_count; s++) {
        Supernode panel = supernodal_get_supernode(analysis, s);
        if (!loops->eliminate(analysis, &panel, diagonal_roots, factor, workspace))
            return 0;
    }
    return sign;
}

void supernodal_solve(const Analysis *analysis, const double *factor, double sign, int64_t rhs_count, const double *rhs,
                      double *solution, double *scratch) {
    Triangles triangles = {factor, factor, .sign = sign};
    ISA_DISPATCH(panel_loops)->solve(analysis, &triangles, rhs_count, rhs, solution, scratch);
}
