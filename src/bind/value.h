/* The Lua tensor: a concrete array or, inside a trace, a graph node. */
#pragma once

#include "bind/bind.h"

#define TENSOR_TYPE "bgi.Tensor"

typedef struct {
    Tensor *tensor;
    Node *node;
    uint64_t trace; /* the serial number of the trace that owns the node */
} Value;

typedef struct Trace {
    Graph *graph;
    uint64_t serial;
    struct Trace *outer;
    int assignments;
    int anchors_reference; /* the registry reference to a list of the Lua values that its nodes point into, or 0 */
    Assignment *assignment;
} Trace;

/* The innermost open trace, or NULL. */
extern Trace *current_trace;

/* Return the tensor at an index. For any other value, value_check raises an error and the others return NULL.
 * value_test and value_check raise an error for a node that outlived its trace. */
Value *value_get(lua_State *L, int index);
Value *value_test(lua_State *L, int index, const char *function_name);
Value *value_check(lua_State *L, int index, const char *function_name);

static inline const Shape *value_shape(const Value *value) {
    return value->node ? &value->node->shape : &value->tensor->shape;
}

static inline DType value_dtype(const Value *value) {
    return value->node ? value->node->dtype : value->tensor->dtype;
}

/* Whether an operation on the value adds a node. */
static inline bool value_is_traced(const Value *value) {
    return value->node || (value->tensor->variable && current_trace);
}

/* Pushes an empty value, which the caller fills before Lua sees it. */
Value *value_push(lua_State *L);

_Noreturn void value_raise_graph_error(lua_State *L);

/* Pushes a node of the current trace, or raises the graph's error when it is NULL. */
void value_push_node(lua_State *L, Node *node);

/* A tensor or number as a node of the current trace; a number takes `dtype`. NULL leaves the error in the graph. */
Node *value_node(lua_State *L, int index, DType dtype, const char *function_name);

/* Applies an operation to the tensors and numbers from index `first` on, and pushes the result. */
void value_apply(lua_State *L, const Op *op, int first, const Attributes *attributes);

/* Like value_apply, with the inputs and then the result reinterpreted as `shapes`. Unlike a reshape, it copies nothing.
 */
void value_apply_as(lua_State *L, const Op *op, int first, const Attributes *attributes, const Shape shapes[]);

/* Pops a value, which then lives as long as the current trace and the programs made from it. */
void bind_anchor_in_trace(lua_State *L);

/* Pushes a userdata that holds the nodes of a list of tensors and numbers. */
Node **bind_check_nodes(lua_State *L, int index, int *count, const char *function_name);

/* Raises an error if the table at `index` has a key that is no list index, such as `dtype` in { 1, 2, dtype = ... }. */
void bind_check_list(lua_State *L, int index, const char *function_name);

DType bind_check_dtype(lua_State *L, int index, const char *function_name);
int64_t bind_check_integer(lua_State *L, int index, const char *function_name, const char *parameter_name);
