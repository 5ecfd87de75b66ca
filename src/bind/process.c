/* bgi.core.process: external programs, which get a list of arguments and never pass through a shell. */
#include "bind/bind.h"
#include "bind/watchdog.h"
#include "core/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHILD_TYPE "bgi.Child"
#define DIRECTORY_TYPE "bgi.TemporaryDirectory"

enum { MAX_ARGUMENTS = 4096, MAX_OPEN_DIRECTORIES = 16 };

/* wait_any polls at 1/16 of the time that it has waited, within these bounds, so that its latency stays negligible. */
static const double MIN_POLL_SECONDS = 1e-4, MAX_POLL_SECONDS = 0.02;

typedef struct {
    pid_t pid; /* 0 once it has been waited for */
    int log;   /* the descriptor of its output file, or -1 */
} Child;

static void release_child(Child *child, bool has_failed) {
    unwatch_child(child->pid);
    if (has_failed)
        terminate_log_writers(child->log);
    close(child->log);
    *child = (Child){0, -1};
}

/* A child that is left running, as after a timeout, an error or Ctrl-C, is terminated with its descendants. */
static int terminate_child(lua_State *L) {
    Child *child = luaL_checkudata(L, 1, CHILD_TYPE);
    if (child->pid > 0) {
        terminate_process_tree(child->pid);
        waitpid(child->pid, NULL, 0);
        release_child(child, true);
    }
    return 0;
}

static char **check_arguments(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    size_t count = lua_rawlen(L, 1), length = 0;
    if (count < 1 || count > MAX_ARGUMENTS)
        bind_raise(L, "a command must have from 1 to %d arguments", MAX_ARGUMENTS);
    char **arguments = lua_newuserdatauv(L, (count + 1) * sizeof(char *), 0);
    for (size_t i = 0; i < count; i++) {
        bool is_string = lua_rawgeti(L, 1, (lua_Integer)i + 1) == LUA_TSTRING;
        arguments[i] = (char *)lua_tolstring(L, -1, &length);
        if (!is_string || strlen(arguments[i]) != length)
            bind_raise(L, "argument %zu of the command must be a string with no zero byte", i + 1);
        lua_pop(L, 1);
    }
    arguments[count] = NULL;
    return arguments;
}

/* start(arguments, log_path, working_directory?): the child reads nothing, and writes both its streams to that file. */
static int start_child(lua_State *L) {
    const char *log_path = luaL_checkstring(L, 2), *working_directory = luaL_optstring(L, 3, NULL);
    Child *child = memset(lua_newuserdatauv(L, sizeof *child, 0), 0, sizeof *child);
    luaL_setmetatable(L, CHILD_TYPE);
    char **arguments = check_arguments(L);
    int log = open(log_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (log < 0)
        bind_raise(L, "cannot write '%s': %s", log_path, strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (working_directory)
        posix_spawn_file_actions_addchdir_np(&actions, working_directory);
    pid_t pid;
    int error_number = posix_spawnp(&pid, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error_number) {
        close(log);
        bind_raise(L, "cannot start '%s': %s", arguments[0], strerror(error_number));
    }
    *child = (Child){pid, log};
    watch_child(pid);
    lua_pop(L, 1);
    return 1;
}

/* wait(child) returns nothing after a success, and otherwise how it ended. */
static int wait_for_child(lua_State *L) {
    Child *child = luaL_checkudata(L, 1, CHILD_TYPE);
    luaL_argcheck(L, child->pid > 0, 1, "it has ended");
    int status;
    while (waitpid(child->pid, &status, 0) < 0)
        if (errno != EINTR || interrupted)
            bind_raise(L, "%s", interrupted ? "interrupted" : strerror(errno));
    release_child(child, status != 0);
    if (WIFSIGNALED(status))
        lua_pushfstring(L, "was stopped by a signal (%s)", strsignal(WTERMSIG(status)));
    else
        lua_pushfstring(L, "ended with status %d", WEXITSTATUS(status));
    return status != 0;
}

static bool has_exited(lua_State *L, lua_Integer index) {
    lua_rawgeti(L, 1, index);
    const Child *child = luaL_testudata(L, -1, CHILD_TYPE);
    luaL_argcheck(L, child && child->pid > 0, 1, "expected a list of running children");
    lua_pop(L, 1);
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

/* wait_any(children, timeout_seconds) returns the index of a child that has exited, or nothing after the timeout. */
static int wait_for_any_child(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_Integer count = (lua_Integer)lua_rawlen(L, 1);
    double timeout = luaL_checknumber(L, 2), waited = 0;
    luaL_argcheck(L, count > 0, 1, "the list is empty");
    while (!interrupted) {
        for (lua_Integer index = 1; index <= count; index++)
            if (has_exited(L, index)) {
                lua_pushinteger(L, index);
                return 1;
            }
        if (!(waited < timeout))
            return 0;
        double interval = fmin(MIN_POLL_SECONDS + waited / 16, MAX_POLL_SECONDS);
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * interval)}, NULL);
        waited += interval;
    }
    bind_raise(L, "interrupted");
}

/* cpu_time() returns the CPU seconds of all the children that were waited for. */
static int get_cpu_time(lua_State *L) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    lua_pushnumber(L, (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                          1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec));
    return 1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
    (void)status, (void)type, (void)position;
    remove(path);
    return 0;
}

static int remove_directory(lua_State *L) {
    char *path = luaL_checkudata(L, 1, DIRECTORY_TYPE);
    if (*path)
        nftw(path, remove_entry, MAX_OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    *path = '\0';
    return 0;
}

/* Returns the owner of a new private directory, whose closing removes it, and its path. */
static int create_directory(lua_State *L) {
    const char *root = getenv("TMPDIR");
    const char *pattern = lua_pushfstring(L, "%s/bgi-XXXXXX", root && *root ? root : P_tmpdir);
    size_t bytes = strlen(pattern) + 1;
    char *path = memcpy(lua_newuserdatauv(L, bytes, 0), pattern, bytes);
    if (!mkdtemp(path))
        bind_raise(L, "cannot make the directory '%s': %s", pattern, strerror(errno));
    luaL_setmetatable(L, DIRECTORY_TYPE);
    lua_pushstring(L, path);
    return 2;
}

int bind_open_process(lua_State *L) {
    static const luaL_Reg child_methods[] = {{"__close", terminate_child}, {"__gc", terminate_child}, {NULL, NULL}};
    static const luaL_Reg directory_methods[] = {
        {"__close", remove_directory}, {"__gc", remove_directory}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"start", start_child},
                                         {"wait", wait_for_child},
                                         {"wait_any", wait_for_any_child},
                                         {"cpu_time", get_cpu_time},
                                         {"create_temporary_directory", create_directory},
                                         {NULL, NULL}};
    bind_define_type(L, CHILD_TYPE, child_methods);
    bind_define_type(L, DIRECTORY_TYPE, directory_methods);
    luaL_newlib(L, functions);
    return 1;
}
