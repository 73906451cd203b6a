#include "server/counting.h"

#include "server/errand.h"
#include "server/prepare.h"

#include <stdlib.h>

/* Clients count to learn whether a text fits, so the context is no limit here. */
enum { MAX_COUNTED_TOKENS = 1 << 22 };

typedef struct {
    sl_errand errand;
    const sl_route *route;
    size_t tokens;
    max_align_t state[]; /* the dialect's */
} counting;

static sluice_status work(void *user, json_t *body, sluice_error *error) {
    counting *self = user;
    const sl_translator *translator = self->route->translator;
    sl_served served = self->errand.call.site->served;
    served.context = MAX_COUNTED_TOKENS;
    sl_request request = {0};
    sl_job job = {0};
    sl_reply_parser *parser = NULL;
    sluice_status status = translator->read(self->state, &served, body, &request, error);
    if (status == SLUICE_OK)
        status = sl_prepare(&served, &request, NULL, NULL, &job, &parser, error);
    self->tokens = job.prompt.count;
    sl_reply_parser_close(parser);
    sl_job_free(&job);
    translator->release_request(self->state);
    return status;
}

static void discard(void *user) {
    counting *self = user;
    self->route->translator->release(self->state);
    free(self);
}

static void reply(void *user) {
    counting *self = user;
    sl_call_log(&self->errand.call, HTTP_OK, "%zu tokens", self->tokens);
    sl_call_reply_json(&self->errand.call, HTTP_OK, self->route->describe_count(self->tokens));
    discard(self);
}

void sl_counting_start(sl_call *call, const sl_route *route) {
    static const sl_errand_steps steps = {work, reply, discard};
    counting *self = calloc(1, sizeof *self + route->translator->state_size);
    if (!self) {
        sl_call_refuse(call, HTTP_SERVUNAVAIL, "out of memory");
        return;
    }
    self->route = route;
    sl_errand_start(&self->errand, call, &steps, self);
}
