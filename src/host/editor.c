/* bgi.core.editor: lines from a terminal, with libedit's editing and history. Lua decides what Tab completes. */
#include "host/host.h"

#include <histedit.h>
#include <locale.h>

#define EDITOR_TYPE "bgi.Editor"

enum { HISTORY_LINES = 1000 };

/* The indices of the userdata's user values. */
enum { HISTORY_PATH = 1, COMPLETER };

typedef struct {
    EditLine *line;
    History *history;
    /* During a read, which has the editor at index 1 of this state's stack: */
    lua_State *L;
    const char *prompt;
} Editor;

static Editor *get_editor(EditLine *line) {
    Editor *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static const char *get_prompt(EditLine *line) {
    return get_editor(line)->prompt;
}

/* The completer takes the text before the cursor, and returns text to insert and a list of candidates to show. An
 * error must not unwind through libedit, so it only cancels the completion. */
static unsigned char complete_input(EditLine *line, int key) {
    (void)key;
    lua_State *L = get_editor(line)->L;
    const LineInfo *info = el_line(line);
    int top = lua_gettop(L);
    unsigned char outcome = CC_ERROR;
    lua_getiuservalue(L, 1, COMPLETER);
    lua_pushlstring(L, info->buffer, (size_t)(info->cursor - info->buffer));
    if (lua_pcall(L, 1, 2, 0) == LUA_OK) {
        if (lua_isstring(L, -2) && el_insertstr(line, lua_tostring(L, -2)) == 0)
            outcome = CC_REFRESH;
        if (lua_isstring(L, -1) && printf("\n%s\n", lua_tostring(L, -1)) > 0)
            outcome = CC_REDISPLAY;
    }
    lua_settop(L, top);
    return outcome;
}

/* editor:read(prompt) returns a line without its newline, or nil at the end of input. */
static int read_line(lua_State *L) {
    Editor *editor = luaL_checkudata(L, 1, EDITOR_TYPE);
    editor->prompt = luaL_checkstring(L, 2);
    editor->L = L;
    int length;
    const char *text = el_gets(editor->line, &length);
    if (!text || length <= 0)
        return 0;
    text = lua_pushlstring(L, text, (size_t)length - (text[length - 1] == '\n'));
    HistEvent event;
    if (*text && history(editor->history, &event, H_ENTER, text) > 0) {
        lua_getiuservalue(L, 1, HISTORY_PATH);
        history(editor->history, &event, H_SAVE, lua_tostring(L, -1));
        lua_pop(L, 1);
    }
    return 1;
}

static int close_editor(lua_State *L) {
    Editor *editor = luaL_checkudata(L, 1, EDITOR_TYPE);
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    return 0;
}

static void configure_editor(Editor *editor, const char *history_path) {
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    history(editor->history, &event, H_LOAD, history_path);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, get_prompt);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    /* The narrow form of this call leaks copies of its strings. */
    el_wset(editor->line, EL_ADDFN, L"complete", L"Complete a name", complete_input);
    static const char *const keys[][2] = {
        {"^I", "complete"},
        {"^R", "em-inc-search-prev"},
        {"^W", "ed-delete-prev-word"},
        {"\\e[3~", "ed-delete-next-char"},
        {"\\e[1~", "ed-move-to-beg"},
        {"\\e[4~", "ed-move-to-end"},
        {"\\e[1;5C", "em-next-word"},
        {"\\e[1;5D", "ed-prev-word"},
    };
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        el_set(editor->line, EL_BIND, keys[i][0], keys[i][1], NULL);
    el_source(editor->line, NULL);
}

/* editor.open(history_path, completer) */
static int open_editor(lua_State *L) {
    const char *history_path = luaL_checkstring(L, 1);
    luaL_checktype(L, 2, LUA_TFUNCTION);
    Editor *editor = lua_newuserdatauv(L, sizeof *editor, COMPLETER);
    *editor = (Editor){0};
    luaL_setmetatable(L, EDITOR_TYPE);
    for (int value = HISTORY_PATH; value <= COMPLETER; value++) {
        lua_pushvalue(L, value);
        lua_setiuservalue(L, -2, value);
    }
    /* libedit reads UTF-8 only in the user's locale. The format of numbers stays C's. */
    setlocale(LC_CTYPE, "");
    editor->line = el_init("bgi", stdin, stdout, stderr);
    editor->history = history_init();
    if (!editor->line || !editor->history)
        bind_raise(L, "cannot start the line editor");
    configure_editor(editor, history_path);
    return 1;
}

int bind_open_editor(lua_State *L) {
    luaL_newmetatable(L, EDITOR_TYPE);
    luaL_newlib(L, ((luaL_Reg[]){{"read", read_line}, {NULL, NULL}}));
    lua_setfield(L, -2, "__index");
    lua_pushcfunction(L, close_editor);
    lua_setfield(L, -2, "__gc");
    lua_pushliteral(L, EDITOR_TYPE);
    lua_setfield(L, -2, "__metatable");
    luaL_newlib(L, ((luaL_Reg[]){{"open", open_editor}, {NULL, NULL}}));
    return 1;
}
