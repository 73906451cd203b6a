#include "server/dialect.h"

#include "engine/sampling.h"
#include "text/slice.h"

#include <stdio.h>

void sl_request_pass_over(sl_request *request, const char *what, sl_string name) {
    char item[SL_MAX_NOTICE_BYTES];
    (void)snprintf(item, sizeof item, "%s '%.*s'", what, SL_QUOTED(name));
    if (strstr(request->notice, item)) return;
    size_t used = strlen(request->notice);
    (void)snprintf(request->notice + used, sizeof request->notice - used, "%s%s", used ? ", " : "",
                   item);
}

sl_reply_id sl_fresh_reply_id(void) {
    sl_reply_id id;
    (void)snprintf(id.text, sizeof id.text, "%08x%08x%08x", (unsigned)sl_fresh_seed(),
                   (unsigned)sl_fresh_seed(), (unsigned)sl_fresh_seed());
    return id;
}
