/* bgi.core.ranks: collectives on Lua values among the ranks of an MPI job. bgi.cluster is built on it. */
#include "bind/value.h"

#include "cluster/ranks.h"

#include <string.h>

enum { MAX_DEPTH = 64 };

typedef enum { KIND_NIL, KIND_FALSE, KIND_TRUE, KIND_INTEGER, KIND_FLOAT, KIND_STRING, KIND_TENSOR, KIND_TABLE } Kind;

/* A serialization buffer and its cursor. Writing with `bytes` NULL only computes the size. */
typedef struct {
    char *bytes;
    size_t offset;
} Message;

static void write_bytes(Message *message, const void *data, size_t size) {
    if (message->bytes)
        memcpy(message->bytes + message->offset, data, size);
    message->offset += size;
}

static void *read_bytes(Message *message, void *data, size_t size) {
    message->offset += size;
    return memcpy(data, message->bytes + message->offset - size, size);
}

#define WRITE_SCALAR(message, type, value) write_bytes(message, (__typeof__(type)[]){value}, sizeof(type))
#define READ_SCALAR(message, type) (*(type *)read_bytes(message, &(type){0}, sizeof(type)))

static Kind get_value_kind(lua_State *L) {
    switch (lua_type(L, -1)) {
    case LUA_TNIL:
        return KIND_NIL;
    case LUA_TBOOLEAN:
        return lua_toboolean(L, -1) ? KIND_TRUE : KIND_FALSE;
    case LUA_TNUMBER:
        return lua_isinteger(L, -1) ? KIND_INTEGER : KIND_FLOAT;
    case LUA_TSTRING:
        return KIND_STRING;
    case LUA_TTABLE:
        return KIND_TABLE;
    default:
        return KIND_TENSOR;
    }
}

/* Serializes the value on top of the stack. A table is its keys and values, terminated by nil. */
static void write_value(lua_State *L, Message *message, int depth) {
    Kind kind = get_value_kind(L);
    WRITE_SCALAR(message, char, kind);
    if (kind == KIND_INTEGER) {
        WRITE_SCALAR(message, lua_Integer, lua_tointeger(L, -1));
    } else if (kind == KIND_FLOAT) {
        WRITE_SCALAR(message, lua_Number, lua_tonumber(L, -1));
    } else if (kind == KIND_STRING) {
        WRITE_SCALAR(message, size_t, lua_rawlen(L, -1));
        write_bytes(message, lua_tostring(L, -1), lua_rawlen(L, -1));
    } else if (kind == KIND_TENSOR) {
        const Tensor *tensor = bind_check_tensor(L, -1, "a value that passes between ranks");
        WRITE_SCALAR(message, Shape, tensor->shape);
        WRITE_SCALAR(message, DType, tensor->dtype);
        write_bytes(message, tensor->data, tensor_bytes(tensor));
    } else if (kind == KIND_TABLE) {
        if (depth == MAX_DEPTH || !lua_checkstack(L, LUA_MINSTACK))
            bind_raise(L, "a table that passes between ranks can be at most %d deep", MAX_DEPTH);
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 2)) {
            lua_pushvalue(L, -2);
            write_value(L, message, depth + 1);
            lua_insert(L, -2);
            write_value(L, message, depth + 1);
        }
        WRITE_SCALAR(message, char, KIND_NIL);
    }
}

/* Pushes the next value, and returns whether it is other than nil. */
static bool read_value(lua_State *L, Message *message) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    Kind kind = (Kind)READ_SCALAR(message, char);
    if (kind == KIND_NIL) {
        lua_pushnil(L);
    } else if (kind == KIND_INTEGER) {
        lua_pushinteger(L, READ_SCALAR(message, lua_Integer));
    } else if (kind == KIND_FLOAT) {
        lua_pushnumber(L, READ_SCALAR(message, lua_Number));
    } else if (kind == KIND_STRING) {
        size_t length = READ_SCALAR(message, size_t);
        lua_pushlstring(L, message->bytes + message->offset, length);
        message->offset += length;
    } else if (kind == KIND_TENSOR) {
        Shape shape = READ_SCALAR(message, Shape);
        Tensor *tensor = bind_new_tensor(L, &shape, READ_SCALAR(message, DType));
        read_bytes(message, tensor->data, tensor_bytes(tensor));
    } else if (kind == KIND_TABLE) {
        for (lua_newtable(L); read_value(L, message); lua_rawset(L, -3))
            read_value(L, message);
        lua_pop(L, 1);
    } else {
        lua_pushboolean(L, kind == KIND_TRUE);
    }
    return kind != KIND_NIL;
}

static const int64_t *exchange_integers(lua_State *L, int64_t value) {
    size_t length;
    const char *operation_tag = luaL_checklstring(L, 1, &length);
    if (ranks_get_count() == 1)
        bind_raise(L, "collective '%s' requires at least 2 MPI ranks, but the rank count is 1", operation_tag);
    Error error;
    const int64_t *values = ranks_synchronize(ranks_hash_tag(0, operation_tag, length), value, &error);
    if (!values)
        bind_raise(L, "%s", error.text);
    return values;
}

/* synchronize(operation_tag) is a barrier. */
static int synchronize(lua_State *L) {
    exchange_integers(L, 0);
    return 0;
}

/* exchange(operation_tag, value) returns the list of all ranks' values. A rank's own entry is not a copy. */
static int exchange_values(lua_State *L) {
    lua_settop(L, 2);
    Message size_probe = {0};
    write_value(L, &size_probe, 0);
    int count = ranks_get_count();
    int64_t *bounds = lua_newuserdatauv(L, (size_t)(count + 1) * sizeof *bounds, 0);
    const int64_t *sizes = exchange_integers(L, (int64_t)size_probe.offset);
    bounds[0] = 0;
    for (int rank = 0; rank < count; rank++)
        bounds[rank + 1] = bounds[rank] + sizes[rank];
    char *bytes = lua_newuserdatauv(L, (size_t)bounds[count], 0);
    lua_pushvalue(L, 2);
    write_value(L, &(Message){bytes, (size_t)bounds[ranks_get_index()]}, 0);
    ranks_gather(bytes, bounds, 1);
    lua_createtable(L, count, 0);
    for (int rank = 0; rank < count; rank++) {
        if (rank == ranks_get_index())
            lua_pushvalue(L, 2);
        else
            read_value(L, &(Message){bytes, (size_t)bounds[rank]});
        lua_rawseti(L, -2, rank + 1);
    }
    return 1;
}

/* call_standalone(f, ...) is pcall, during which this rank behaves as the only rank of the job. */
static int call_standalone(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    bool was_standalone = ranks_get_count() < ranks_get_launched_count();
    ranks_set_standalone(true);
    bool ok = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0) == LUA_OK;
    ranks_set_standalone(was_standalone);
    luaL_checkstack(L, 1, NULL);
    lua_pushboolean(L, ok);
    lua_insert(L, 1);
    return lua_gettop(L);
}

static int get_count(lua_State *L) {
    lua_pushinteger(L, ranks_get_count());
    return 1;
}

static int get_index(lua_State *L) {
    lua_pushinteger(L, ranks_get_index());
    return 1;
}

/* traffic() returns the number of collectives so far, the bytes gathered and the bytes summed. */
static int get_traffic(lua_State *L) {
    Traffic traffic = ranks_get_traffic();
    lua_pushinteger(L, traffic.collective_count);
    lua_pushinteger(L, traffic.gathered);
    lua_pushinteger(L, traffic.summed);
    return 3;
}

int bind_open_ranks(lua_State *L) {
    static const luaL_Reg functions[] = {{"get_count", get_count},
                                         {"get_index", get_index},
                                         {"synchronize", synchronize},
                                         {"exchange", exchange_values},
                                         {"call_standalone", call_standalone},
                                         {"get_traffic", get_traffic},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
