/* Helpers shared by the file format bindings. For a corrupt file a function returns nil and the cause instead of
 * raising an error, and bgi.io adds the file name. */
#pragma once

#include "bind/bind.h"
#include "io/file.h"

Bytes bind_check_bytes(lua_State *L, int index);

/* Pushes nil and the cause, and returns 2. */
int bind_return_failure(lua_State *L, const Error *error);

/* Pushes the owner of a resource that is stored in the slot afterwards. It is released when the running C function
 * returns or an error unwinds it. */
void **bind_push_owner(lua_State *L, void (*release)(void *resource));
