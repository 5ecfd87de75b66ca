/* bgi.core.call runs user code: errors start with the user's line, Ctrl-C interrupts it, and its locals are captured.
 *
 * Ctrl-C sets `interrupted`, which loops in C poll, and a hook that raises at the next Lua instruction. Both persist
 * until the call returns, so that an enclosing pcall cannot swallow the interrupt. */
#include "core/threads.h"
#include "host/host.h"

#include <string.h>
#include <time.h>

/* If a call has not responded to Ctrl-C for this long, the next Ctrl-C terminates the process. */
enum { INTERRUPT_TIMEOUT_SECONDS = 2 };

/* lua_getstack takes time proportional to the frame's depth, which is very large after a stack overflow. */
enum { MAX_SEARCHED_FRAMES = 1000 };

static lua_State *main_state;
static int call_depth; /* of calls; the host's own code runs at 0, and is never stopped */

/* Registry keys: the chunk whose locals are captured, and the table that receives them. */
static char watched_chunk, captured_locals;

static void raise_interrupted(lua_State *L, lua_Debug *event) {
    (void)event;
    if (call_depth > 0)
        bind_raise(L, "interrupted");
}

/* Lua allows lua_sethook in a signal handler. */
static void handle_interrupt(int signal_number) {
    static time_t first_interrupt_time;
    if (!interrupted)
        first_interrupt_time = time(NULL);
    if (time(NULL) - first_interrupt_time >= INTERRUPT_TIMEOUT_SECONDS) {
        signal(signal_number, SIG_DFL);
        raise(signal_number);
    }
    interrupted = 1;
    lua_sethook(main_state, raise_interrupted, LUA_MASKCOUNT, 1);
}

void host_catch_interrupts(lua_State *L) {
    main_state = L;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = handle_interrupt}, NULL);
}

/* Copies a frame's locals if it is the watched chunk's. It is the hook for returns, too. */
static void capture_locals(lua_State *L, lua_Debug *frame) {
    int top = lua_gettop(L);
    lua_getinfo(L, "f", frame);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &watched_chunk);
    if (lua_rawequal(L, -1, -2) && lua_rawgetp(L, LUA_REGISTRYINDEX, &captured_locals) == LUA_TTABLE) {
        const char *name;
        for (int i = 1; (name = lua_getlocal(L, frame, i)) && name[0] != '('; i++) {
            lua_pushstring(L, name);
            lua_insert(L, -2);
            lua_rawset(L, -3);
        }
    }
    lua_settop(L, top);
}

/* The length of a leading "file:line: ", or 0. */
static size_t get_position_length(const char *message) {
    for (const char *colon = strchr(message, ':'); colon && colon - message < LUA_IDSIZE;
         colon = strchr(colon + 1, ':')) {
        size_t digits = strspn(colon + 1, "0123456789");
        if (digits > 0 && strncmp(colon + 1 + digits, ": ", 2) == 0)
            return (size_t)(colon - message) + digits + 3;
    }
    return 0;
}

/* The message handler. An error that Lua itself raised inside the library is attributed to the user's line, with the
 * library's position as a suffix. */
static int format_error(lua_State *L) {
    const char *message = luaL_tolstring(L, 1, NULL), *library = &LIBRARY_CHUNK[1];
    size_t position = get_position_length(message);
    if (position == 0) {
        bind_push_where(L);
        lua_pushfstring(L, "%s%s", lua_tostring(L, -1), message);
    } else if (strncmp(message, library, strlen(library)) == 0) {
        const char *library_position = lua_pushlstring(L, message + strlen(library), position - strlen(library) - 2);
        bind_push_where(L);
        lua_pushfstring(L, "%s%s (inside %s)", lua_tostring(L, -1), message + position, library_position);
    }
    lua_Debug frame;
    for (int level = 0; level < MAX_SEARCHED_FRAMES && lua_getstack(L, level, &frame); level++)
        capture_locals(L, &frame);
    if (getenv("BGI_TRACEBACK"))
        luaL_traceback(L, L, lua_tostring(L, -1), 1);
    return 1;
}

/* call(chunk, locals, ...) returns "done" and the chunk's results, or "failed" or "interrupted" and a message. If
 * `locals` is a table, it receives the chunk's top-level locals, however the chunk ends. */
static int call_chunk(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    luaL_checkany(L, 2);
    lua_pushvalue(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &watched_chunk);
    lua_pushvalue(L, 2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &captured_locals);
    if (lua_istable(L, 2) && !interrupted)
        lua_sethook(L, capture_locals, LUA_MASKRET, 0);
    lua_copy(L, 1, 2);
    lua_pushcfunction(L, format_error);
    lua_replace(L, 1);

    call_depth++;
    bool ok = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 1) == LUA_OK, was_interrupted = interrupted;
    call_depth--;
    lua_sethook(L, NULL, 0, 0);
    interrupted = 0;
    luaL_checkstack(L, 1, NULL);
    lua_pushstring(L, ok ? "done" : was_interrupted ? "interrupted" : "failed");
    lua_replace(L, 1);
    return lua_gettop(L);
}

int bind_open_call(lua_State *L) {
    lua_pushcfunction(L, call_chunk);
    return 1;
}
