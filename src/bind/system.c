/* bgi.core.system: clocks, the settings of the process, and directories. */
#include "bind/bind.h"
#include "compiler/schedule.h"
#include "core/threads.h"
#include "kernels/isa.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define VERSION "0.1.0"

static int push_clock(lua_State *L, clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    lua_pushnumber(L, (double)time.tv_sec + 1e-9 * (double)time.tv_nsec);
    return 1;
}

static int get_time(lua_State *L) {
    return push_clock(L, CLOCK_MONOTONIC);
}

static int get_cpu_time(lua_State *L) {
    return push_clock(L, CLOCK_PROCESS_CPUTIME_ID);
}

static int configure_threads(lua_State *L) {
    if (!lua_isnoneornil(L, 1)) {
        lua_Integer count = lua_tointeger(L, 1);
        if (count < 1 || count > MAX_THREADS)
            bind_raise(L, "the number of threads must be from 1 to %d, but is %s", MAX_THREADS,
                       luaL_tolstring(L, 1, NULL));
        threads_set((int)count);
    }
    lua_pushinteger(L, threads_count());
    return 1;
}

static int configure_isa(lua_State *L) {
    Error error;
    if (!lua_isnoneornil(L, 1) && !isa_force(luaL_checkstring(L, 1), &error))
        bind_raise(L, "%s", error.text);
    lua_pushstring(L, isa_names[isa_get_current()]);
    return 1;
}

/* The instruction sets of this CPU, the widest last. */
static int list_isas(lua_State *L) {
    lua_newtable(L);
    for (Isa set = 0; set < ISA_COUNT && isa_is_supported(set); set++) {
        lua_pushstring(L, isa_names[set]);
        lua_rawseti(L, -2, set + 1);
    }
    return 1;
}

static int configure_device(lua_State *L) {
    static bool on_cuda;
    if (!lua_isnoneornil(L, 1)) {
        const char *name = luaL_checkstring(L, 1);
        bool cuda = strcmp(name, "cuda") == 0;
        if (!cuda && strcmp(name, "cpu") != 0)
            bind_raise(L, "unknown device '%s': expected cpu or cuda", name);
        if (cuda && !cuda_backend)
            bind_raise(L, "this bgi was built without CUDA: build it with 'make CUDA=1'");
        on_cuda = cuda;
    }
    lua_pushstring(L, on_cuda ? "cuda" : "cpu");
    return 1;
}

static int create_directory(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    const char *end = path;
    do {
        end = strchrnul(end + (*end == '/'), '/');
        if (mkdir(lua_pushlstring(L, path, (size_t)(end - path)), 0777) != 0 && errno != EEXIST)
            bind_raise(L, "cannot make the directory '%s': %s", path, strerror(errno));
        lua_pop(L, 1);
    } while (*end);
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        bind_raise(L, "cannot make the directory '%s': a file has that name", path);
    return 0;
}

static int path_exists(lua_State *L) {
    lua_pushboolean(L, access(luaL_checkstring(L, 1), F_OK) == 0);
    return 1;
}

/* Whether two paths resolve to the same file, following links. */
static int is_same_file(lua_State *L) {
    const char *first = luaL_checkstring(L, 1), *second = luaL_checkstring(L, 2);
    struct stat a, b;
    lua_pushboolean(L, stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino);
    return 1;
}

/* Whether a file can be created in a directory, and if not, why. Permissions are inconclusive, so it creates one. */
static int is_writable(lua_State *L) {
    const char *pattern = lua_pushfstring(L, "%s/.bgi-XXXXXX", luaL_checkstring(L, 1));
    size_t bytes = strlen(pattern) + 1;
    char *path = memcpy(lua_newuserdatauv(L, bytes, 0), pattern, bytes);
    int file = mkstemp(path);
    return luaL_fileresult(L, file >= 0 && close(file) == 0 && unlink(path) == 0, NULL);
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* The names in a directory in sorted order, without the hidden ones. */
static int list_directory(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0)
        bind_raise(L, "cannot read the directory '%s': %s", path, strerror(errno));
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushstring(L, entries[i]->d_name);
        lua_rawseti(L, -2, i + 1);
        free(entries[i]);
    }
    free(entries);
    return 1;
}

static const char *get_nonempty_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static int get_cache_directory(lua_State *L) {
    if (get_nonempty_variable("BGI_CACHE"))
        lua_pushstring(L, get_nonempty_variable("BGI_CACHE"));
    else if (get_nonempty_variable("XDG_CACHE_HOME"))
        lua_pushfstring(L, "%s/bgi", get_nonempty_variable("XDG_CACHE_HOME"));
    else
        lua_pushfstring(L, "%s/.cache/bgi", get_nonempty_variable("HOME") ? get_nonempty_variable("HOME") : ".");
    return 1;
}

static int get_executable_path(lua_State *L) {
    char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof path);
    if (length < 0)
        bind_raise(L, "cannot find the program's own file: %s", strerror(errno));
    lua_pushlstring(L, path, (size_t)length);
    return 1;
}

/* The width of the terminal on "stdin", "stdout" or "stderr", or nil where that stream is something else. */
static int get_terminal_width(lua_State *L) {
    static const char *const streams[] = {"stdin", "stdout", "stderr", NULL};
    struct winsize size;
    if (ioctl(luaL_checkoption(L, 1, NULL, streams), TIOCGWINSZ, &size) == 0)
        lua_pushinteger(L, size.ws_col > 0 ? size.ws_col : 80);
    else
        lua_pushnil(L);
    return 1;
}

int bind_open_system(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"now", get_time},
        {"cpu_time", get_cpu_time},
        {"threads", configure_threads},
        {"isa", configure_isa},
        {"isas", list_isas},
        {"device", configure_device},
        {"mkdir", create_directory},
        {"exists", path_exists},
        {"writable", is_writable},
        {"list", list_directory},
        {"cache_dir", get_cache_directory},
        {"executable", get_executable_path},
        {"columns", get_terminal_width},
        {"same_file", is_same_file},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    lua_pushliteral(L, VERSION);
    lua_setfield(L, -2, "version");
    return 1;
}
