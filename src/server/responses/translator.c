#include "server/responses/translator.h"

#include "server/responses/reply.h"
#include "server/responses/request.h"

typedef struct {
    sl_responses_extras extras;
    sl_toolbox toolbox;
    sl_response response;
} responses_state;

static sluice_status read_body(void *state, const sl_served *served, json_t *body,
                               sl_request *request, sluice_error *error) {
    responses_state *self = state;
    SL_TRY(sl_responses_read(served, body, request, &self->extras, &self->toolbox, error));
    self->response = sl_response_to(served, body, request, &self->toolbox);
    return SLUICE_OK;
}

static void release_request(void *state) {
    responses_state *self = state;
    sl_responses_extras_free(&self->extras);
    sl_toolbox_forget_functions(&self->toolbox);
}

static void write_event(void *state, const sl_event *event, sl_buffer *out) {
    sl_response_write(&((responses_state *)state)->response, event, out);
}

static void keep_alive(void *state, sl_buffer *out) {
    sl_response_keep_alive(&((responses_state *)state)->response, out);
}

static void release(void *state) {
    responses_state *self = state;
    sl_response_free(&self->response);
    sl_toolbox_free(&self->toolbox);
    sl_responses_extras_free(&self->extras);
}

const sl_translator sl_responses_translator = {
    .state_size = sizeof(responses_state),
    .read = read_body,
    .release_request = release_request,
    .write = write_event,
    .release = release,
    .keep_alive = keep_alive,
};

json_t *sl_responses_describe_count(size_t prompt_tokens) {
    return json_pack("{s:s, s:I}", "object", "response.input_tokens", "input_tokens",
                     (json_int_t)prompt_tokens);
}
