/* Computation graphs. Adding a node checks its shapes, folds scalar constants, simplifies it and eliminates common
 * subexpressions. The graph retains its first error, and NULL inputs propagate, so nested calls need no checks. */
#pragma once

#include "graph/op.h"

Graph *graph_new(void);
void graph_free(Graph *graph);

int graph_size(const Graph *graph);
Node *graph_node(const Graph *graph, int id);

/* graph_error returns the first error, or NULL. graph_take_error also clears it. */
const Error *graph_error(const Graph *graph);
bool graph_take_error(Graph *graph, Error *error);
Node *graph_fail(Graph *graph, const char *message);

/* Returns zeroed memory that is freed with the graph. */
void *graph_allocate(Graph *graph, size_t bytes);

/* Registers release(resource) to run when the graph is freed. If registration fails, it runs immediately. */
bool graph_add_finalizer(Graph *graph, void *resource, void (*release)(void *resource));

/* Leaves. Inputs are indexed in creation order. A constant is copied, and a variable is referenced. */
extern const Op leaf_input, leaf_constant, leaf_variable;
Node *graph_input(Graph *graph, const Shape *shape, DType dtype, Scope scope);
Node *graph_constant(Graph *graph, const Tensor *tensor);
Node *graph_scalar(Graph *graph, double value, DType dtype);
Node *graph_variable(Graph *graph, Tensor *variable);

/* Returns whether the node is a constant with one element, and if so stores its value. */
bool node_is_scalar(const Node *node, double *value);

/* `attributes` may be NULL. */
Node *graph_apply(Graph *graph, const Op *op, Node *const inputs[], const Attributes *attributes);
#define APPLY(graph, op, attributes, ...) graph_apply(graph, op, (Node *[]){__VA_ARGS__}, attributes)

/* Appends a complete node without checks or simplification, for the compiler's passes. */
Node *graph_append(Graph *graph, const Node *node);

/* Infers the shape, dtype and scope of a node from its operation, inputs and attributes. */
bool node_infer(Node *node, Error *error);

/* Runs a node's kernel, once per example unless the operation is batched. */
bool node_run(const Call *call);

/* A kernel that fails for a reason other than allocation calls kernel_abort first. Taking the reason clears it. */
void kernel_abort(const char *reason);
void kernel_take_abort_reason(Error *error);

/* Runs a kernel on each example of a call in turn. */
bool call_for_each_example(const Call *call, bool (*kernel)(const Call *call));

/* Evaluates an operation eagerly on tensors of one dtype. */
Tensor *op_evaluate(const Op *op, Tensor *const inputs[], const Attributes *attributes, Error *error);

/* op_evaluate in two steps, for a caller that allocates the result. evaluation_prepare infers its shape and dtype. */
typedef struct {
    Node node, leaves[MAX_INPUTS];
} Evaluation;

bool evaluation_prepare(Evaluation *evaluation, const Op *op, Tensor *const inputs[], const Attributes *attributes,
                        Error *error);
bool evaluation_run(const Evaluation *evaluation, void *out, Error *error);
