/* From an HTTP request, past the guard, to whatever answers it. */
#ifndef SL_SERVER_ROUTES_H
#define SL_SERVER_ROUTES_H

#include "server/site.h"

/* Sends all requests of `http` through the routes. */
void sl_routes_attach(sl_site *site, struct evhttp *http);

#endif
