#include "server/errand.h"

#include "server/body.h"

#include <event2/buffer.h>

static sluice_status parse(sl_errand *errand) {
    size_t size = evbuffer_get_length(errand->text);
    const char *text = (const char *)evbuffer_pullup(errand->text, -1);
    if (size && !text) return sl_out_of_memory(&errand->error);
    return sl_body_parse((sl_string){text, size}, &errand->body, &errand->error);
}

static void work(void *user) {
    sl_errand *errand = user;
    sluice_status status = parse(errand);
    evbuffer_drain(errand->text, evbuffer_get_length(errand->text));
    if (status == SLUICE_OK)
        status = errand->steps->work(errand->user, errand->body, &errand->error);
    errand->error.status = status;
    if (status == SLUICE_OK) return;
    /* The largest bodies are refused ones, and freeing one can take a tenth of a second. */
    json_decref(errand->body);
    errand->body = NULL;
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
