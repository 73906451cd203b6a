#include "server/errand.h"

#include "server/body.h"

#include <event2/buffer.h>
#include <malloc.h>

/* From this size on, a body's tree is worth handing back to the system. */
enum { LARGE_BODY_BYTES = 1 << 20 };

static sluice_status parse(struct evbuffer *received, json_t **body, sluice_error *error) {
    size_t size = evbuffer_get_length(received);
    const char *text = (const char *)evbuffer_pullup(received, -1);
    if (size && !text) return sl_out_of_memory(error);
    return sl_body_parse((sl_string){text, size}, body, error);
}

/* A tree can be a hundred times its text, so none outlives its turn on a worker. */
static void work(void *user) {
    sl_errand *errand = user;
    size_t size = evbuffer_get_length(errand->text);
    json_t *body = NULL;
    sluice_status status = parse(errand->text, &body, &errand->error);
    evbuffer_drain(errand->text, size);
    if (status == SLUICE_OK) status = errand->steps->work(errand->user, body, &errand->error);
    errand->error.status = status;
    json_decref(body);
    if (size >= LARGE_BODY_BYTES) (void)malloc_trim(0);
}

static void on_done(void *user) {
    sl_errand *errand = user;
    sl_call *call = &errand->call;
    if (errand->text) evbuffer_free(errand->text);
    if (call->request && errand->error.status != SLUICE_OK) sl_call_fail(call, &errand->error);
    (call->request ? errand->steps->proceed : errand->steps->discard)(errand->user);
}

static void on_gone(void *user) {
    sl_errand *errand = user;
    errand->call.request = NULL;
    sl_call_log(&errand->call, SL_HTTP_CLIENT_LEFT, "the client left");
    sl_workers_withdraw(errand->call.site->workers, &errand->task);
}

void sl_errand_start(sl_errand *errand, const sl_call *call, const sl_errand_steps *steps,
                     void *user) {
    *errand = (sl_errand){.call = *call,
                          .steps = steps,
                          .user = user,
                          .task = {.work = work, .done = {.deliver = on_done, .user = errand}},
                          .text = evbuffer_new()}; /* the request's own goes when the client does */
    struct evbuffer *received = evhttp_request_get_input_buffer(call->request);
    if (!errand->text || evbuffer_add_buffer(errand->text, received) != 0) {
        (void)sl_out_of_memory(&errand->error);
        on_done(errand);
        return;
    }
    sl_connection_watch(call->connection, on_gone, errand);
    sl_workers_add(call->site->workers, &errand->task);
}
