/* The program: prepares the process and a Lua state, then hands the command line to lua/bgi/cli/command.lua. */
#include "bind/watchdog.h"
#include "host/host.h"

#include <lualib.h>
#include <signal.h>

static int run_command(lua_State *L) {
    char **arguments = lua_touserdata(L, 1);
    luaL_openlibs(L);
    host_register_library(L);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "bgi.cli.command");
    lua_call(L, 1, 1);
    lua_newtable(L);
    for (int i = 0; arguments[i]; i++) {
        lua_pushstring(L, arguments[i]);
        lua_rawseti(L, -2, i);
    }
    lua_call(L, 1, 1);
    return 1;
}

int main(int argc, char **argv) {
    (void)argc;
    run_watchdog_if_requested(argv);
    prepare_process();
    Error error;
    if (!host_join_job(&error)) {
        fprintf(stderr, "bgi: %s\n", error.text);
        return EXIT_FAILURE;
    }
    install_termination_handlers();
    /* Results stay in order with the progress lines when both streams go to one file. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    lua_State *L = luaL_newstate();
    if (!L)
        return EXIT_FAILURE;
    lua_gc(L, LUA_GCGEN, 0, 0); /* see bind_report_bytes */
    host_catch_interrupts(L);
    lua_pushcfunction(L, run_command);
    lua_pushlightuserdata(L, argv);
    int status = EXIT_FAILURE;
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
        status = (int)lua_tointeger(L, -1);
    else
        fprintf(stderr, "bgi: %s\n", lua_tostring(L, -1));
    signal(SIGINT, SIG_DFL);
    lua_close(L);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("bgi: cannot write to standard output\n", stderr);
        return EXIT_FAILURE;
    }
    return status;
}
