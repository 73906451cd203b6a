/* Who may use the server: API keys, and the defences against web pages in the user's browser. */
#ifndef SL_SERVER_GUARD_H
#define SL_SERVER_GUARD_H

#include "base/error.h"

/* Each is a list joined by commas, or NULL. */
typedef struct {
    const char *keys;    /* a request must bear one of them */
    const char *origins; /* of other sites' pages that may call; "*" is any */
    const char *hosts;   /* names that the server goes by, besides localhost */
} sl_guard;

/* Refuses lists that could never match, or would match what was not meant. */
sluice_status sl_guard_check(const sl_guard *guard, sluice_error *error);

/* The remaining arguments are the values of headers, NULL where a request has none. */

/* Its time does not depend on how much of a key is right. */
bool sl_guard_knows_key(const sl_guard *guard, const char *authorization, const char *x_api_key);

/* A page can point a name of its own at 127.0.0.1 and then count as the same origin. It cannot do
 * so with an address or with localhost. */
bool sl_guard_knows_host(const sl_guard *guard, const char *host);

typedef enum {
    SL_ORIGIN_OWN, /* no page, or one of this server */
    SL_ORIGIN_LISTED,
    SL_ORIGIN_ANY, /* admitted by "*" */
    SL_ORIGIN_FOREIGN
} sl_origin;

sl_origin sl_guard_judge_origin(const sl_guard *guard, const char *origin, const char *host);

#endif
