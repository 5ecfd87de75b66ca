/* Symbolic factorization of a grid. Both trees are built top-down: a front's boundary is the subset of its parent's
 * unknowns that it touches, in the parent's order, so a lower triangle always maps into a lower triangle. */
#include "linalg/dissection.h"

#include <stdalign.h>
#include <string.h>

/* The maximum side, in cells, of a tile and of a rectangle that is assembled directly from its cells. */
enum { MAX_TILE_SIDE = 8, MAX_LEAF_SIDE = 3 };
enum { PLAN_CACHE_SIZE = 8 };

typedef struct Allocation {
    struct Allocation *next;
    alignas(max_align_t) char bytes[];
} Allocation;

/* Inclusive node coordinates. */
typedef struct {
    int top, left, bottom, right;
} Rectangle;

typedef struct {
    Dissection *plan;
    Tree *tree;
    const Grid *grid;
    int height, width;    /* of an element, in cells: one cell in the tile tree, one tile in the separator tree */
    bool *assigned;       /* per node: whether it is already a pivot of a front, or is excluded */
    int tile_count;       /* count so far; tiles are indexed in the order in which they are assembled */
    Rectangle *tile_area; /* NULL in a tile's tree */
} Builder;

/* Returns zeroed memory that is freed with the plan. */
static void *plan_allocate(Dissection *plan, int64_t count, size_t size) {
    Allocation *allocation = calloc(1, sizeof(Allocation) + (size_t)count * size);
    if (!allocation)
        return NULL;
    allocation->next = plan->allocations;
    plan->allocations = allocation;
    return allocation->bytes;
}

static void plan_release(Dissection *plan) {
    for (Allocation *next; plan->allocations; plan->allocations = next) {
        next = plan->allocations->next;
        free(plan->allocations);
    }
    *plan = (Dissection){0};
}

static bool is_on_fixed_edge(const Grid *grid, int row, int column) {
    return grid->fixed_edges & ((row == 0) * EDGE_TOP | (row == grid->rows - 1) * EDGE_BOTTOM |
                                (column == 0) * EDGE_LEFT | (column == grid->columns - 1) * EDGE_RIGHT);
}

/* Returns the index of a grid unknown within `area`, or -1 if it is outside. */
static int get_local_index(const Grid *grid, Rectangle area, int unknown) {
    int row = unknown % grid_nodes(grid) / grid->columns, column = unknown % grid->columns;
    if (row < area.top || row > area.bottom || column < area.left || column > area.right)
        return -1;
    int rows = area.bottom - area.top + 1, columns = area.right - area.left + 1;
    return (unknown / grid_nodes(grid) * rows + row - area.top) * columns + column - area.left;
}

/* Appends the unassigned unknowns on the perimeter of `area` to `list`. */
static void assign_perimeter(Builder *builder, Rectangle area, int32_t *list, int *count) {
    const Grid *grid = builder->grid;
    for (int row = area.top; row <= area.bottom && row < grid->rows; row++) {
        int step = row == area.top || row == area.bottom ? 1 : (int)max64(area.right - area.left, 1);
        for (int column = area.left; column <= area.right && column < grid->columns; column += step) {
            int node = row * grid->columns + column;
            if (builder->assigned[node] || is_on_fixed_edge(grid, row, column))
                continue;
            builder->assigned[node] = true;
            for (int component = 0; component < grid->component_count; component++)
                list[(*count)++] = component * grid_nodes(grid) + node;
        }
    }
}

static bool is_element(const Builder *builder, Rectangle area) {
    return area.bottom - area.top == builder->height && area.right - area.left == builder->width;
}

/* Splits a small rectangle into its elements, and bisects a larger one. Returns the number of parts. */
static int split_rectangle(const Builder *builder, Rectangle area, Rectangle parts[]) {
    int row_count = (area.bottom - area.top) / builder->height,
        column_count = (area.right - area.left) / builder->width;
    if (max64(row_count, column_count) <= (builder->tile_area ? 1 : MAX_LEAF_SIDE)) {
        for (int i = 0; i < row_count * column_count; i++) {
            int top = area.top + i / column_count, left = area.left + i % column_count;
            parts[i] = (Rectangle){top, left, top + builder->height, left + builder->width};
        }
        return row_count * column_count;
    }
    parts[0] = parts[1] = area;
    if (column_count == 1 || (row_count > 1 && area.bottom - area.top >= area.right - area.left))
        parts[0].bottom = parts[1].top = area.top + row_count / 2 * builder->height;
    else
        parts[0].right = parts[1].left = area.left + column_count / 2 * builder->width;
    return 2;
}

/* Returns the row of a perimeter unknown in the tile's update matrix. */
static int find_tile_update_row(const Dissection *plan, int unknown) {
    const Front *root = &plan->tile_tree.front[plan->tile_tree.front_count - 1];
    int row = 0;
    while (root->unknown[root->pivot_count + row] != unknown)
        row++;
    return row;
}

/* Maps the rows of a child's matrix to those of the front, and lists their unknowns. */
static void link_child(const Builder *builder, const Front *front, Rectangle part, Child *child, int32_t *unknowns) {
    for (int i = 0; i < front->pivot_count + front->boundary_count; i++) {
        int from = get_local_index(builder->grid, part, front->unknown[i]);
        if (from < 0)
            continue;
        if (!is_element(builder, part))
            from = child->link_count;
        else if (builder->tile_area)
            from = find_tile_update_row(builder->plan, from) * builder->plan->lane_count;
        unknowns[child->link_count] = front->unknown[i];
        child->link[child->link_count++] =
            (IndexMap){from, i < front->pivot_count ? i : i - front->pivot_count + front->pivot_rows};
        child->pivot_link_count += i < front->pivot_count;
    }
}

/* Appends the index maps of a child's columns from `first` to `end`. A cell's matrix is a packed triangle. */
static void append_index_maps(Front *front, const Child *child, int first, int end) {
    for (int j = first; j < end; j++)
        for (int i = j; i < child->link_count; i++) {
            IndexMap row = child->link[i], column = child->link[j];
            int64_t from = child->element < 0 ? (int64_t)column.from * child->stride + row.from
                                              : count_triangle_entries((int)max64(row.from, column.from)) +
                                                    min64(row.from, column.from);
            int64_t to =
                j < child->pivot_link_count
                    ? column.to * panel_rows(front) + row.to
                    : (int64_t)(column.to - front->pivot_count) * front->boundary_rows + row.to - front->pivot_count;
            front->index_map[front->index_map_count++] = (IndexMap){(int32_t)(child->source + from), (int32_t)to};
        }
}

/* A tile's matrices are so small that a flat index list is faster than loops over rows and columns. */
static bool build_index_maps(Dissection *plan, Front *front) {
    int64_t entry_count = 0;
    for (int c = 0; c < front->child_count; c++)
        entry_count += count_triangle_entries(front->child[c].link_count);
    if (!(front->index_map = plan_allocate(plan, entry_count, sizeof(IndexMap))))
        return false;
    for (int c = 0; c < front->child_count; c++)
        append_index_maps(front, &front->child[c], 0, front->child[c].pivot_link_count);
    front->panel_index_map_count = front->index_map_count;
    for (int c = 0; c < front->child_count; c++)
        append_index_maps(front, &front->child[c], front->child[c].pivot_link_count, front->child[c].link_count);
    return true;
}

static int64_t get_update_size(const Front *front) {
    return front->boundary_rows * round_up(front->boundary_count, COLUMN_BLOCK);
}

static void append_front(Tree *tree, Front *front, int64_t stack_end) {
    front->factor = tree->factor;
    tree->factor += front->pivot_rows + (int64_t)front->pivot_count * (front->boundary_rows + front->pivot_rows);
    tree->stack = max64(tree->stack, stack_end);
    tree->panel = max64(tree->panel, front->pivot_count * panel_rows(front) + COLUMN_BLOCK);
    tree->rows = (int)max64(tree->rows, front->pivot_rows + front->boundary_rows);
    tree->front[tree->front_count++] = *front;
}

/* The pivots lie on the separator, and on the perimeters of the parts that are not split further. */
static bool list_unknowns(Builder *builder, const Rectangle parts[], const int32_t *boundary, Front *front) {
    int64_t capacity = 0;
    for (int c = 0; c < front->child_count; c++)
        capacity += 2 * (int64_t)(parts[c].bottom - parts[c].top + parts[c].right - parts[c].left);
    if (!(front->unknown = plan_allocate(builder->plan, capacity * builder->grid->component_count, sizeof(int32_t))))
        return false;
    if (front->child_count == 2) {
        Rectangle separator = {parts[1].top, parts[1].left, parts[0].bottom, parts[0].right};
        assign_perimeter(builder, separator, front->unknown, &front->pivot_count);
    }
    for (int c = 0; c < front->child_count; c++)
        if (is_element(builder, parts[c]))
            assign_perimeter(builder, parts[c], front->unknown, &front->pivot_count);
    for (int i = 0; i < front->boundary_count; i++)
        front->unknown[front->pivot_count + i] = boundary[i];
    int padding = builder->tile_area ? MAX_LANES : 1;
    front->pivot_rows = (int)round_up(front->pivot_count, padding);
    front->boundary_rows = (int)round_up(front->boundary_count, padding);
    return true;
}

/* Adds a rectangle's fronts to the tree. Its update matrix is at stack offset `update`, below its children's. */
// NOLINTNEXTLINE(misc-no-recursion): the depth is the logarithm of the grid's size
static bool dissect(Builder *builder, Rectangle area, const int32_t *boundary, int count, int64_t update) {
    Dissection *plan = builder->plan;
    Rectangle parts[MAX_LEAF_SIDE * MAX_LEAF_SIDE];
    Front front = {.boundary_count = count, .update = update, .child_count = split_rectangle(builder, area, parts)};
    if (!(front.child = plan_allocate(plan, front.child_count, sizeof(Child))) ||
        !list_unknowns(builder, parts, boundary, &front))
        return false;
    int32_t *child_boundary = plan_allocate(plan, front.pivot_count + count, sizeof(int32_t));
    int64_t stack = update + get_update_size(&front);
    for (int c = 0; c < front.child_count; c++) {
        Child *child = &front.child[c];
        *child = (Child){
            .element = -1, .source = stack, .link = plan_allocate(plan, front.pivot_count + count, sizeof(IndexMap))};
        if (!child_boundary || !child->link)
            return false;
        link_child(builder, &front, parts[c], child, child_boundary);
        if (!is_element(builder, parts[c])) {
            if (!dissect(builder, parts[c], child_boundary, child->link_count, stack))
                return false;
            const Front *last = &builder->tree->front[builder->tree->front_count - 1];
            child->stride = last->boundary_rows;
            stack += get_update_size(last);
        } else if (!builder->tile_area) {
            child->element = parts[c].top * (plan->tile.columns - 1) + parts[c].left;
            stack += count_triangle_entries(child->link_count);
        }
    }
    for (int c = 0; builder->tile_area && c < front.child_count; c++)
        if (is_element(builder, parts[c])) {
            front.child[c].element = builder->tile_count;
            builder->tile_area[builder->tile_count++] = parts[c];
        }
    if (!builder->tile_area && !build_index_maps(plan, &front))
        return false;
    append_front(builder->tree, &front, stack);
    return true;
}

static bool plan_tile(Dissection *plan) {
    const Grid *tile = &plan->tile;
    Builder builder = {plan, &plan->tile_tree, tile, 1, 1, plan_allocate(plan, grid_nodes(tile), sizeof(bool)), 0,
                       NULL};
    int32_t *perimeter = plan_allocate(plan, grid_unknowns(tile), sizeof(int32_t));
    if (!builder.assigned || !perimeter ||
        !(plan->tile_tree.front = plan_allocate(plan, grid_cells(tile), sizeof(Front))))
        return false;
    Rectangle full_area = {0, 0, tile->rows - 1, tile->columns - 1};
    int count = 0;
    assign_perimeter(&builder, full_area, perimeter, &count);
    return dissect(&builder, full_area, perimeter, count, 0);
}

/* Fills one lane of the tables that map a tile's unknowns and cells to those of the grid. */
static void locate_tile(Dissection *plan, int tile_index, Rectangle area) {
    const Grid *grid = &plan->grid, *tile = &plan->tile;
    int64_t group = tile_index / plan->lane_count, lane = tile_index % plan->lane_count;
    for (int i = 0; i < grid_unknowns(tile); i++) {
        int row = area.top + i % grid_nodes(tile) / tile->columns, column = area.left + i % tile->columns;
        bool inside = row < grid->rows && column < grid->columns && !is_on_fixed_edge(grid, row, column);
        plan->tile_unknown[(group * grid_unknowns(tile) + i) * plan->lane_count + lane] =
            inside ? i / grid_nodes(tile) * grid_nodes(grid) + row * grid->columns + column : grid_unknowns(grid);
    }
    for (int i = 0; i < grid_cells(tile); i++) {
        int row = area.top + i / (tile->columns - 1), column = area.left + i % (tile->columns - 1);
        plan->tile_cell[(group * grid_cells(tile) + i) * plan->lane_count + lane] =
            row < grid->rows - 1 && column < grid->columns - 1 ? row * (grid->columns - 1) + column : -1;
    }
}

static bool plan_separator_tree(Dissection *plan) {
    const Grid *grid = &plan->grid;
    int height = plan->tile.rows - 1, width = plan->tile.columns - 1;
    Rectangle full_area = {0, 0, (int)round_up(grid->rows - 1, height), (int)round_up(grid->columns - 1, width)};
    int tiles = full_area.bottom / height * (full_area.right / width);
    plan->group_count = (int)divide_up(tiles, plan->lane_count);
    int64_t slots = (int64_t)plan->group_count * plan->lane_count;
    Builder builder = {plan,  &plan->separator_tree,
                       grid,  height,
                       width, plan_allocate(plan, grid_nodes(grid), sizeof(bool)),
                       0,     plan_allocate(plan, tiles, sizeof(Rectangle))};
    plan->separator_tree.front = plan_allocate(plan, tiles, sizeof(Front));
    plan->tile_unknown = plan_allocate(plan, slots * grid_unknowns(&plan->tile), sizeof(int32_t));
    plan->tile_cell = plan_allocate(plan, slots * grid_cells(&plan->tile), sizeof(int32_t));
    if (!builder.assigned || !builder.tile_area || !plan->separator_tree.front || !plan->tile_unknown ||
        !plan->tile_cell || !dissect(&builder, full_area, NULL, 0, 0))
        return false;
    for (int i = 0; i < slots; i++)
        locate_tile(plan, i, i < tiles ? builder.tile_area[i] : (Rectangle){.top = grid->rows});
    plan->factor_size = plan->separator_tree.factor + round_up(tiles, MAX_LANES) * plan->tile_tree.factor + MAX_LANES;
    return true;
}

static bool list_fixed_unknowns(Dissection *plan) {
    const Grid *grid = &plan->grid;
    plan->fixed_unknown =
        plan_allocate(plan, 2 * (int64_t)(grid->rows + grid->columns) * grid->component_count, sizeof(int32_t));
    for (int i = 0; plan->fixed_unknown && i < grid_unknowns(grid); i++)
        if (is_on_fixed_edge(grid, i % grid_nodes(grid) / grid->columns, i % grid->columns))
            plan->fixed_unknown[plan->fixed_count++] = i;
    return plan->fixed_unknown;
}

/* Returns the number of nodes along a tile's side. Repeated halving keeps the separator tree balanced. */
static int choose_tile_side(int nodes) {
    int cells = nodes - 1;
    while (cells > MAX_TILE_SIDE)
        cells = (cells + 1) / 2;
    return cells + 1;
}

const Dissection *dissection_get_plan(const Grid *grid, int lanes) {
    static _Thread_local Dissection plans[PLAN_CACHE_SIZE];
    static _Thread_local int oldest;
    for (int i = 0; i < PLAN_CACHE_SIZE; i++)
        if (plans[i].lane_count == lanes && memcmp(&plans[i].grid, grid, sizeof *grid) == 0)
            return &plans[i];
    Dissection *plan = &plans[oldest];
    oldest = (oldest + 1) % PLAN_CACHE_SIZE;
    plan_release(plan);
    plan->grid = *grid;
    plan->tile = (Grid){choose_tile_side(grid->rows), choose_tile_side(grid->columns), grid->component_count, 0};
    plan->lane_count = lanes;
    if (plan_tile(plan) && plan_separator_tree(plan) && list_fixed_unknowns(plan))
        return plan;
    plan_release(plan);
    return NULL;
}
