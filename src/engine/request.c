#include "engine/request.h"

#include "base/sizes.h"
#include "engine/sized.h"

#include <stdlib.h>
#include <string.h>

/* Qwen3.5's model cards ask for it: without it the smaller models reason in circles. */
static const float RELEASE_35_THINKING_PRESENCE = 1.5f;

bool sl_thinks(const sl_chat *chat, sluice_thinking thinking) {
    return thinking == SLUICE_THINK_DEFAULT ? chat->thinks_by_default : thinking == SLUICE_THINK_ON;
}

sluice_sampling sl_default_sampling(const sl_checkpoint *checkpoint, bool is_chat,
                                    sluice_thinking thinking) {
    const sl_sampling_defaults *defaults = &checkpoint->sampling;
    bool thinks = is_chat && sl_thinks(&checkpoint->chat, thinking);
    sluice_sampling sampling = thinks ? defaults->thinking : defaults->answering;
    if (thinks && checkpoint->chat.is_release_35)
        sampling.presence_penalty = RELEASE_35_THINKING_PRESENCE;
    if (!is_chat) {
        sampling.presence_penalty = 0;
        sampling.repetition_penalty = 1;
    }
    sampling.seed = sl_fresh_seed();
    return sampling;
}

static sluice_status read_role(const char *name, size_t index, sl_role *role, sluice_error *error) {
    static const char *const names[] = {
        [SL_ROLE_SYSTEM] = "system", [SL_ROLE_USER] = "user", [SL_ROLE_ASSISTANT] = "assistant"};
    for (size_t i = 0; name && i < SL_COUNT(names); i++) {
        if (strcmp(name, names[i]) != 0) continue;
        *role = (sl_role)i;
        return SLUICE_OK;
    }
    return sl_fail(error, SLUICE_ERR_ARGUMENT,
                   "message %zu has the role '%s'; it must be system, user or assistant", index + 1,
                   name ? name : "");
}

sluice_status sl_check_tokens(const sl_checkpoint *checkpoint, const int32_t *ids, size_t count,
                              sluice_error *error) {
    int tokens = checkpoint->weights.shape.tokens;
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= tokens)
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "the token at index %zu is %d; the model's ids are 0 to %d", i, ids[i],
                           tokens - 1);
    return SLUICE_OK;
}

sluice_status sl_job_copy_prompt(const sl_checkpoint *checkpoint, const int32_t *ids, size_t count,
                                 sl_job *job, sluice_error *error) {
    SL_TRY(sl_check_tokens(checkpoint, ids, count, error));
    for (size_t i = 0; i < count; i++) SL_TRY(sl_tokens_append(&job->prompt, ids[i], error));
    return SLUICE_OK;
}

void sl_job_adopt_prompt(sl_job *job, sl_prompt *prompt) {
    job->prompt = prompt->tokens;
    job->boundaries = prompt->boundaries;
    prompt->tokens = prompt->boundaries = (sl_tokens){0};
    sl_prompt_free(prompt);
}

static sluice_status read_messages(const sluice_request *request, sl_message *messages,
                                   sluice_error *error) {
    const char *next = (const char *)request->messages;
    for (size_t i = 0; i < request->message_count; i++) {
        sluice_message message;
        SL_TRY(sl_sized_read(&sl_sized_message, next, &message, error));
        next += message.size; /* the caller's struct may be shorter or longer than ours */
        SL_TRY(read_role(message.role, i, &messages[i].role, error));
        if (!message.content)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "message %zu has no content", i + 1);
        messages[i].content = (sl_string){message.content, strlen(message.content)};
    }
    return SLUICE_OK;
}

static sluice_status render(const sl_chat *chat, const sluice_request *request, bool continues,
                            sl_message *messages, sl_prompt *prompt, sluice_error *error) {
    SL_TRY(read_messages(request, messages, error));
    bool thinks = sl_thinks(chat, request->thinking);
    sl_conversation conversation = {messages, request->message_count, .thinking = thinks};
    if (!continues) return sl_chat_render(chat, &conversation, prompt, error);
    if (request->message_count != 1 || messages[0].role != SL_ROLE_USER)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "a sequence that holds a reply goes on with one user message");
    return sl_chat_continue(chat, messages[0].content, thinks, prompt, error);
}

static sluice_status take_messages(const sl_chat *chat, const sluice_request *request,
                                   bool continues, sl_job *job, sluice_error *error) {
    sl_message *messages = calloc(request->message_count, sizeof *messages);
    if (!messages) return sl_out_of_memory(error);
    sl_prompt prompt = {0};
    sluice_status status = render(chat, request, continues, messages, &prompt, error);
    sl_job_adopt_prompt(job, &prompt);
    free(messages);
    return status;
}

static sluice_status take_sampling(const sl_checkpoint *checkpoint, const sluice_request *request,
                                   sl_job *job, sluice_error *error) {
    sluice_sampling settings;
    if (request->sampling)
        SL_TRY(sl_sized_read(&sl_sized_sampling, request->sampling, &settings, error));
    else
        settings = sl_default_sampling(checkpoint, request->message_count > 0, request->thinking);
    return sl_sampling_from(&settings, &job->sampling, error);
}

/* What is wrong with the request's own members, or NULL. */
static const char *fault_of(const sluice_request *request) {
    if (!request->message_count && !request->token_count) return "the prompt is empty";
    if (request->message_count && request->token_count)
        return "a request has either messages or tokens, not both";
    if ((request->message_count && !request->messages) ||
        (request->token_count && !request->tokens) || (request->stop_count && !request->stops))
        return "the request counts items of an array that is NULL";
    for (size_t i = 0; i < request->stop_count; i++)
        if (!request->stops[i]) return "a stop string is NULL";
    if ((unsigned)request->thinking > SLUICE_THINK_OFF) return "thinking is no sluice_thinking";
    if (request->max_tokens < 0) return "max_tokens is negative";
    return NULL;
}

static sluice_status take_request(const sl_checkpoint *checkpoint, const sluice_request *theirs,
                                  bool continues, sl_job *job, sluice_error *error) {
    sluice_request request;
    SL_TRY(sl_sized_read(&sl_sized_request, theirs, &request, error));
    const char *fault = fault_of(&request);
    if (fault) return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s", fault);
    job->max_tokens = request.max_tokens;
    job->ignore_end = request.ignore_end;
    SL_TRY(take_sampling(checkpoint, &request, job, error));
    SL_TRY(sl_stream_open(request.stops, request.stop_count, &job->stream, error));
    return request.token_count
               ? sl_job_copy_prompt(checkpoint, request.tokens, request.token_count, job, error)
               : take_messages(&checkpoint->chat, &request, continues, job, error);
}

sluice_status sl_job_make(const sl_checkpoint *checkpoint, const sluice_request *request,
                          bool continues, sl_job *job, sluice_error *error) {
    *job = (sl_job){0};
    sluice_status status = take_request(checkpoint, request, continues, job, error);
    if (status != SLUICE_OK) sl_job_free(job);
    return status;
}

void sl_job_free(sl_job *job) {
    sl_tokens_free(&job->prompt);
    sl_tokens_free(&job->boundaries);
    sl_tokens_free(&job->reasoning.closing);
    sl_constraint_close(&job->constraint);
    sl_stream_close(job->stream);
    *job = (sl_job){0};
}
