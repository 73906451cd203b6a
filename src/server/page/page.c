#include "server/page/page.h"

#include "base/sizes.h"

#include <string.h>

typedef struct {
    const char *path, *type;
    const char *data;
    size_t size;
} asset;

static const asset ASSETS[] = {
#include "assets.inc" /* written by CMakeLists.txt */
};

/* The scripts never make markup of text. Should one ever try, Trusted Types stop it, and nothing
 * could be loaded from another origin or sent there. */
static const char POLICY[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const asset *find_asset(const char *path) {
    for (size_t i = 0; i < SL_COUNT(ASSETS); i++)
        if (strcmp(path, ASSETS[i].path) == 0) return &ASSETS[i];
    return NULL;
}

bool sl_page_has(const char *path) {
    return find_asset(path) != NULL;
}

void sl_page_serve(sl_call *call) {
    const asset *file =
        find_asset(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(call->request)));
    sl_call_add_header(call, "Content-Security-Policy", POLICY);
    sl_call_add_header(call, "X-Frame-Options", "DENY");
    sl_buffer body = {0};
    sl_buffer_append(&body, file->data, file->size);
    sl_call_reply(call, HTTP_OK, file->type, &body);
    sl_buffer_free(&body);
}
