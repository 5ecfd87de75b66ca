/* bgi.core.sparse: the symbolic analysis of a sparsity pattern. It is no operation, since its size depends on values.
 */
#include "bind/bind.h"
#include "linalg/supernodal.h"

#include <string.h>

static const double *check_indices(lua_State *L, int index, int64_t count, lua_Integer size) {
    const Tensor *indices = bind_check_float64(L, index, "analyze");
    if (tensor_count(indices) != count)
        bind_raise(L, "analyze: there are %lld columns, expected %lld", (long long)tensor_count(indices),
                   (long long)count);
    const double *values = indices->data;
    for (int64_t i = 0; i < count; i++)
        if (!(values[i] >= 1 && values[i] <= (double)size))
            bind_raise(L, "analyze: an index is %g, expected 1 to %lld", values[i], (long long)size);
    return values;
}

/* analyze(rows, columns, size): returns the analysis and the sizes of the Cholesky and LU factors, or nothing if the
 * first is too large. */
static int analyze_pattern(lua_State *L) {
    lua_Integer size = luaL_checkinteger(L, 3);
    Entries entries = {.count = tensor_count(bind_check_tensor(L, 1, "analyze"))};
    entries.rows = check_indices(L, 1, entries.count, size);
    entries.columns = check_indices(L, 2, entries.count, size);
    if (size > entries.count)
        bind_raise(L, "solve: the matrix is singular, since it has %lld rows but only %lld entries", (long long)size,
                   (long long)entries.count);
    bool is_too_large = size > MAX_FACTOR_ELEMENTS;
    AnalysisHeader *header = is_too_large ? NULL : supernodal_analyze(&entries, (int)size, &is_too_large);
    if (is_too_large)
        return 0;
    if (!header)
        bind_raise(L, "solve: out of memory in the analysis of %lld unknowns", (long long)size);
    Error error;
    Tensor *tensor = tensor_new(&SHAPE(supernodal_analysis_size(header)), FLOAT64, &error);
    if (tensor)
        memcpy(tensor->data, header, tensor_bytes(tensor));
    free(header);
    if (!tensor)
        bind_raise(L, "solve: out of memory in the analysis of %lld unknowns", (long long)size);
    bind_push_tensor(L, tensor);
    Analysis analysis = supernodal_get_layout(tensor->data);
    lua_pushinteger(L, supernodal_factor_size(&analysis));
    lua_pushinteger(L, supernodal_lu_size(&analysis));
    return 3;
}

int bind_open_sparse(lua_State *L) {
    static const luaL_Reg FUNCTIONS[] = {{"analyze", analyze_pattern}, {NULL, NULL}};
    luaL_newlib(L, FUNCTIONS);
    return 1;
}
