/* bgi.core.http: JSON requests to one server. A client contacts only its base URL: it follows no redirect, and ignores
 * the proxy variables of the environment. libcurl and its TLS libraries are loaded on first use, to keep start-up fast.
 */
#include "bind/bind.h"
#include "core/threads.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#define CLIENT_TYPE "bgi.HttpClient"
#define CURL_FUNCTIONS(X) X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror)

enum { MAX_RESPONSE_BYTES = 1 << 30, CONNECT_TIMEOUT_SECONDS = 30 };

static struct {
#define DECLARE(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(DECLARE)
#undef DECLARE
    bool is_loaded;
} curl;

/* Its user value is the base URL. The handle keeps the connection open between requests. */
typedef struct {
    CURL *handle;
    char *response;
    size_t length;
} Client;

static void load_curl(lua_State *L) {
    if (curl.is_loaded)
        return;
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool is_complete = library != NULL;
#define LOAD(name) is_complete = is_complete && (curl.name = dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(LOAD)
#undef LOAD
    if (!is_complete)
        bind_raise(L, "cannot load libcurl: %s", dlerror());
    curl.is_loaded = true;
}

static size_t append_response(const char *data, size_t size, size_t count, void *context) {
    Client *client = context;
    size_t length = client->length + size * count;
    char *response = length < MAX_RESPONSE_BYTES ? realloc(client->response, length + 1) : NULL;
    if (!response)
        return 0;
    memcpy(response + client->length, data, size * count);
    client->response = response, client->length = length;
    return size * count;
}

static int is_interrupted(void *context, curl_off_t total_down, curl_off_t down, curl_off_t total_up, curl_off_t up) {
    (void)context, (void)total_down, (void)down, (void)total_up, (void)up;
    return interrupted != 0;
}

static int free_client(lua_State *L) {
    Client *client = luaL_checkudata(L, 1, CLIENT_TYPE);
    if (client->handle)
        curl.easy_cleanup(client->handle);
    free(client->response);
    *client = (Client){0};
    return 0;
}

static const char *check_text(lua_State *L, int index) {
    size_t length;
    const char *text = luaL_checklstring(L, index, &length);
    luaL_argcheck(L, strlen(text) == length, index, "it contains a zero byte");
    return text;
}

/* create_client(base_url, proxy_url?) */
static int create_client(lua_State *L) {
    static struct curl_slist no_expect = {"Expect:", NULL}, headers = {"Content-Type: application/json", &no_expect};
    const char *url = check_text(L, 1), *proxy = lua_isnoneornil(L, 2) ? "" : check_text(L, 2);
    luaL_argcheck(L, strncmp(url, "http://", 7) == 0 || strncmp(url, "https://", 8) == 0, 1, "expected an HTTP URL");
    load_curl(L);
    Client *client = memset(lua_newuserdatauv(L, sizeof *client, 1), 0, sizeof *client);
    luaL_setmetatable(L, CLIENT_TYPE);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    client->handle = curl.easy_init();
    if (!client->handle || curl.easy_setopt(client->handle, CURLOPT_PROXY, proxy) != CURLE_OK)
        bind_raise(L, "cannot initialize libcurl");
    curl.easy_setopt(client->handle, CURLOPT_NOPROXY, "");
    curl.easy_setopt(client->handle, CURLOPT_FOLLOWLOCATION, 0L);
    curl.easy_setopt(client->handle, CURLOPT_HTTPHEADER, &headers);
    curl.easy_setopt(client->handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    curl.easy_setopt(client->handle, CURLOPT_WRITEFUNCTION, append_response);
    curl.easy_setopt(client->handle, CURLOPT_WRITEDATA, client);
    curl.easy_setopt(client->handle, CURLOPT_XFERINFOFUNCTION, is_interrupted);
    curl.easy_setopt(client->handle, CURLOPT_NOPROGRESS, 0L);
    return 1;
}

/* request(client, endpoint, body?, timeout_seconds?) posts the body, or without one gets the endpoint. It returns the
 * status and the response; or nil, the cause, and whether that is the timeout. */
static int send_request(lua_State *L) {
    Client *client = luaL_checkudata(L, 1, CLIENT_TYPE);
    luaL_argcheck(L, client->handle, 1, "it is closed");
    const char *endpoint = check_text(L, 2), *body = lua_isnoneornil(L, 3) ? NULL : check_text(L, 3);
    double timeout = luaL_optnumber(L, 4, 0);
    luaL_argcheck(L, timeout >= 0, 4, "expected at least 0");
    lua_getiuservalue(L, 1, 1);
    if (curl.easy_setopt(client->handle, CURLOPT_URL, lua_pushfstring(L, "%s/%s", lua_tostring(L, -1), endpoint)))
        bind_raise(L, "the URL is too long");
    curl.easy_setopt(client->handle, CURLOPT_TIMEOUT_MS, (long)fmin(ceil(1000 * timeout), INT_MAX));
    curl.easy_setopt(client->handle, CURLOPT_POSTFIELDS, body);
    if (!body)
        curl.easy_setopt(client->handle, CURLOPT_HTTPGET, 1L);
    client->length = 0;
    CURLcode code = curl.easy_perform(client->handle);
    if (interrupted)
        bind_raise(L, "interrupted");
    if (code != CURLE_OK) {
        lua_pushnil(L);
        lua_pushstring(L, curl.easy_strerror(code));
        lua_pushboolean(L, code == CURLE_OPERATION_TIMEDOUT && timeout > 0);
        return 3;
    }
    long status = 0;
    curl.easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    lua_pushinteger(L, status);
    lua_pushlstring(L, client->length ? client->response : "", client->length);
    return 2;
}

int bind_open_http(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__gc", free_client}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"create_client", create_client}, {"request", send_request}, {NULL, NULL}};
    bind_define_type(L, CLIENT_TYPE, metamethods);
    luaL_newlib(L, functions);
    return 1;
}
