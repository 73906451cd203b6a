#include "server/openai/request.h"

#include "engine/request.h"
#include "server/openai/messages.h"
#include "server/openai/tools.h"

#include <stdlib.h>

enum { DEFAULT_COMPLETION_TOKENS = 16 }; /* the API's, on /v1/completions */

/* Both routes */

sluice_status sl_read_stream(sl_reading *reading, const sl_field *field, sluice_error *error) {
    return sl_field_boolean(field, &reading->request->stream, error);
}

static sluice_status read_include_usage(sl_reading *reading, const sl_field *field,
                                        sluice_error *error) {
    return sl_field_boolean(field, &reading->extras->include_usage, error);
}

static sluice_status read_stream_options(sl_reading *reading, const sl_field *field,
                                         sluice_error *error) {
    static const sl_parameter members[] = {
        {"include_usage", .read = read_include_usage},
        {"include_obfuscation", .only = {"false"}},
        {"continuous_usage_stats", .only = {"false"}},
        {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

sluice_status sl_read_top_count(sl_reading *reading, const sl_field *field, sluice_error *error) {
    int64_t count = 0;
    SL_TRY(sl_field_integer(field, 0, SL_MAX_TOP_LOGPROBS, &count, error));
    reading->request->top_logprobs = (int)count;
    return SLUICE_OK;
}

static const sl_parameter COMMON[] = {
    {"model", .read = sl_read_label},
    {"user", .read = sl_read_label},
    {"stream", .read = sl_read_stream},
    {"stream_options", .read = read_stream_options},
    {"response_format", .read = sl_read_response_format},
    {"echo", .only = {"false"}},
    {"cache_prompt", .only = {"true"}},
    {0},
};

/* `tables` ends with NULL. */
static sluice_status read_tables(sl_reading *reading, const sl_field *body,
                                 const sl_parameter *const *tables, sluice_error *error) {
    for (; *tables; tables++) SL_TRY(sl_parameters_read(reading, body, *tables, error));
    return SLUICE_OK;
}

void sl_openai_extras_free(sl_openai_extras *extras) {
    free(extras->messages);
    free(extras->calls);
    json_decref(extras->texts);
    free(extras->tokens);
    *extras = (sl_openai_extras){0};
}

/* /v1/chat/completions */

static sluice_status read_logprobs(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    return sl_field_boolean(field, &reading->request->logprobs, error);
}

static sluice_status read_top_logprobs(sl_reading *reading, const sl_field *field,
                                       sluice_error *error) {
    SL_TRY(sl_read_top_count(reading, field, error));
    if (reading->request->logprobs || !reading->request->top_logprobs) return SLUICE_OK;
    return sl_field_invalid(field, error, "needs 'logprobs' to be true");
}

static sluice_status read_continue(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    return sl_field_boolean(field, &reading->request->conversation.continues, error);
}

static sluice_status read_generation_prompt(sl_reading *reading, const sl_field *field,
                                            sluice_error *error) {
    bool opens_turn = true;
    SL_TRY(sl_field_boolean(field, &opens_turn, error));
    if (opens_turn != reading->request->conversation.continues) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be the opposite of 'continue_final_message'");
}

/* Clients send true unasked. It changes no reply, and what would use a stored one is refused. */
static sluice_status pass_over_store(sl_reading *reading, const sl_field *field,
                                     sluice_error *error) {
    bool stores = false;
    SL_TRY(sl_field_boolean(field, &stores, error));
    if (stores) sl_request_pass_over(reading->request, "the setting", sl_string_of(field->name));
    return SLUICE_OK;
}

static const sl_parameter CHAT[] = {
    {"messages", .read = sl_read_messages, .required = true},
    {"continue_final_message", .read = read_continue},
    {"add_generation_prompt", .read = read_generation_prompt},
    {"logprobs", .read = read_logprobs},
    {"top_logprobs", .read = read_top_logprobs},
    {"metadata", .read = sl_check_object},
    {"prompt_cache_key", .read = sl_read_label},
    {"safety_identifier", .read = sl_read_label},
    {"prompt_cache_options", .only = {"{}", "{\"mode\": \"implicit\"}"}},
    {"prompt_cache_retention", .only = {"\"in_memory\""}},
    {"modalities", .only = {"[\"text\"]"}},
    {"service_tier", .only = {"\"auto\"", "\"default\""}},
    {"store", .read = pass_over_store},
    {"verbosity", .only = {"\"medium\""}},
    {.name = "audio"},
    {.name = "moderation"},
    {.name = "prediction"},
    {.name = "web_search_options"},
    {0},
};

/* A switch decides. Without one, to ask for an effort is to ask for thinking. */
static sluice_thinking thinking_of(const sl_reading *reading, const sl_served *served) {
    if (reading->thinking != SLUICE_THINK_DEFAULT) return reading->thinking;
    bool has_effort = reading->request->conversation.effort != SL_EFFORT_DEFAULT;
    return has_effort ? SLUICE_THINK_ON : served->thinking;
}

sluice_status sl_openai_read_chat(const sl_served *served, json_t *body, sl_request *request,
                                  sl_openai_extras *extras, sluice_error *error) {
    static const sl_parameter *const tables[] = {
        sl_thinking_parameters, sl_sampling_parameters, sl_tool_parameters, COMMON, CHAT, NULL};
    sl_reading reading = {.request = request, .extras = extras};
    sl_field root = {.json = body};
    SL_TRY(sl_parameters_known(&root, tables, error));

    /* Thinking comes first, because the defaults of sampling depend on it. */
    SL_TRY(sl_parameters_read(&reading, &root, tables[0], error));
    sluice_thinking thinking = thinking_of(&reading, served);
    request->input = SL_INPUT_CONVERSATION;
    request->conversation.thinking = sl_thinks(&served->checkpoint->chat, thinking);
    request->sampling = sl_default_sampling(served->checkpoint, true, thinking);
    return read_tables(&reading, &root, tables + 1, error);
}

/* /v1/completions */

static sluice_status read_token_ids(sl_reading *reading, const sl_field *field,
                                    sluice_error *error) {
    size_t count = json_array_size(field->json);
    int32_t *tokens = reading->extras->tokens = calloc(count, sizeof *tokens);
    if (!tokens) return sl_out_of_memory(error);
    for (size_t i = 0; i < count; i++) {
        sl_field item = sl_field_item(field, i);
        int64_t id = 0;
        SL_TRY(sl_field_integer(&item, 0, INT32_MAX, &id, error));
        tokens[i] = (int32_t)id;
    }
    reading->request->input = SL_INPUT_TOKENS;
    reading->request->tokens = tokens;
    reading->request->token_count = count;
    return SLUICE_OK;
}

static sluice_status read_one_prompt(sl_reading *reading, const sl_field *field,
                                     sluice_error *error) {
    if (json_array_size(field->json)) return read_token_ids(reading, field, error);
    reading->request->input = SL_INPUT_TEXT;
    reading->request->text = sl_string_of_json(field->json);
    if (reading->request->text.size) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be a string or an array of token ids, not empty");
}

static sluice_status read_prompt(sl_reading *reading, const sl_field *field, sluice_error *error) {
    sl_field first = sl_field_item(field, 0);
    bool is_batch = json_is_string(first.json) || json_is_array(first.json);
    if (is_batch && json_array_size(field->json) > 1)
        return sl_field_unsupported(field, error, "has %zu prompts; send a request for each",
                                    json_array_size(field->json));
    return read_one_prompt(reading, is_batch ? &first : field, error);
}

static sluice_status read_logprob_count(sl_reading *reading, const sl_field *field,
                                        sluice_error *error) {
    reading->request->logprobs = !json_is_false(field->json);
    return reading->request->logprobs ? sl_read_top_count(reading, field, error) : SLUICE_OK;
}

static const sl_parameter COMPLETION[] = {
    {"prompt", .read = read_prompt, .required = true},
    {"logprobs", .read = read_logprob_count},
    {"suffix", .only = {"\"\""}},
    {0},
};

sluice_status sl_openai_read_completion(const sl_served *served, json_t *body, sl_request *request,
                                        sl_openai_extras *extras, sluice_error *error) {
    static const sl_parameter *const tables[] = {sl_sampling_parameters, COMMON, COMPLETION, NULL};
    sl_reading reading = {.request = request, .extras = extras};
    sl_field root = {.json = body};
    SL_TRY(sl_parameters_known(&root, tables, error));
    request->sampling = sl_default_sampling(served->checkpoint, false, SLUICE_THINK_OFF);
    request->max_tokens = DEFAULT_COMPLETION_TOKENS;
    return read_tables(&reading, &root, tables, error);
}
