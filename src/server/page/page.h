/* The chat page: "/" and the files below "/page/", which are compiled in. They hold no secret, so
 * they need no key. */
#ifndef SL_SERVER_PAGE_PAGE_H
#define SL_SERVER_PAGE_PAGE_H

#include "server/call.h"

bool sl_page_has(const char *path);

/* Answers a GET or HEAD for a path that sl_page_has. */
void sl_page_serve(sl_call *call);

#endif
