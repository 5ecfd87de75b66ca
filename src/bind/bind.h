/* Helpers shared by the Lua bindings. A file that defines `int bind_open_NAME(lua_State *L)` at the start of a line
 * becomes the module bgi.core.NAME. Errors unwind the stack, so create the owning userdata before the resource. */
#pragma once

#include "cluster/data_parallel.h"
#include "core/random.h"

#include <lauxlib.h>
#include <lua.h>

/* The prefix of the embedded library's chunk names, which distinguishes its stack frames from the user's. */
#define LIBRARY_CHUNK "=bgi:"

/* Pushes "file:line: " of the innermost caller outside the library, or "". */
void bind_push_where(lua_State *L);

/* Raises an error at the user's line. The format is printf's. */
_Noreturn void bind_raise(lua_State *L, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Argument checks; `function_name` prefixes the error. A tensor is borrowed from its Lua value, and must be concrete.
 */
Tensor *bind_check_tensor(lua_State *L, int index, const char *function_name);
Shape bind_check_shape(lua_State *L, int index, const char *function_name);
Rng *bind_check_rng(lua_State *L, int index);
ParallelProgram *bind_check_program(lua_State *L, int index);

/* Like bind_check_tensor, but a float32 argument is replaced on the stack by a float64 copy. */
Tensor *bind_check_float64(lua_State *L, int index, const char *function_name);

/* Pushes an uninitialized tensor, or an existing one whose reference passes to Lua. */
Tensor *bind_new_tensor(lua_State *L, const Shape *shape, DType dtype);
void bind_push_tensor(lua_State *L, Tensor *tensor);

/* Reports to the garbage collector the external memory that a new userdata owns. */
void bind_report_bytes(lua_State *L, size_t bytes);

/* Registers a userdata type's metamethods. Lua sees only the name as its metatable, so scripts cannot call __gc. */
void bind_define_type(lua_State *L, const char *name, const luaL_Reg metamethods[]);
