#include "server/anthropic/request.h"

#include "engine/request.h"
#include "server/anthropic/history.h"
#include "server/anthropic/thinking.h"
#include "server/anthropic/tools.h"

#include <limits.h>

static sluice_status read_model(sl_reading *reading, const sl_field *field, sluice_error *error) {
    return sl_field_string(field, &sl_anthropic_extras_of(reading)->model, error);
}

/* The engine ends every prompt with a draw, so a request for no tokens gets one and hides it. */
static sluice_status read_max_tokens(sl_reading *reading, const sl_field *field,
                                     sluice_error *error) {
    int64_t count = 0;
    SL_TRY(sl_field_integer(field, 0, INT_MAX, &count, error));
    sl_anthropic_extras_of(reading)->only_warms = count == 0;
    reading->request->max_tokens = count ? (int)count : 1;
    return SLUICE_OK;
}

static sluice_status read_stop_sequences(sl_reading *reading, const sl_field *field,
                                         sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    return sl_read_stop(reading, field, error);
}

static sluice_status read_schema(sl_reading *reading, const sl_field *field, sluice_error *error) {
    const json_t *earlier = reading->request->format.schema;
    if (earlier && field->json && !json_equal(earlier, field->json))
        return sl_field_invalid(field, error, "differs from 'output_format'; give one of them");
    reading->request->format =
        (sl_reply_format){SL_FORMAT_JSON_SCHEMA, field->json, .strict = true};
    return sl_field_object(field, error);
}

static sluice_status read_format(sl_reading *reading, const sl_field *field, sluice_error *error) {
    static const sl_parameter members[] = {
        {"type", .required = true, .only = {"\"json_schema\""}},
        {"schema", .read = read_schema, .required = true},
        {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

static sluice_status read_output_config(sl_reading *reading, const sl_field *field,
                                        sluice_error *error) {
    static const sl_parameter members[] = {
        {"effort", .read = sl_anthropic_read_effort},
        {"format", .read = read_format},
        {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

static sluice_status refuse_thread(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    (void)reading;
    return sl_field_unsupported(field, error, "is not supported; send the whole conversation");
}

/* A message may change the effort and names tools, so the history comes after both. */
static const sl_parameter PARAMETERS[] = {
    {"thread", .read = refuse_thread},
    {"model", .read = read_model},
    {"stream", .read = sl_read_stream},
    {"temperature", .read = sl_read_temperature},
    {"top_p", .read = sl_read_top_p},
    {"top_k", .read = sl_read_top_k},
    {"stop_sequences", .read = read_stop_sequences},
    {"output_format", .read = read_format}, /* the older spelling */
    {"output_config", .read = read_output_config},
    {"tools", .read = sl_anthropic_read_tools},
    {"tool_choice", .read = sl_anthropic_read_tool_choice},
    {"system", .read = sl_anthropic_check_system},
    {"messages", .read = sl_anthropic_read_history, .required = true},
    {"metadata", .read = sl_check_object},
    {"cache_control", .read = sl_check_object}, /* every prompt is cached */
    {"service_tier", .only = {"\"auto\"", "\"standard_only\""}},
    {"speed", .only = {"\"standard\""}},
    {"mcp_servers", .only = {"[]"}},
    {.name = "container"},
    {.name = "diagnostics"},
    {.name = "inference_geo"},
    {0},
};

sluice_status sl_anthropic_read(const sl_served *served, json_t *body, bool only_counts,
                                sl_request *request, sl_anthropic_extras *extras,
                                sluice_error *error) {
    const sl_parameter cap[] = {{"max_tokens", .read = read_max_tokens, .required = !only_counts},
                                {0}};
    const sl_parameter *const tables[] = {sl_anthropic_thinking_parameters, cap, PARAMETERS, NULL};
    sl_field root = {.json = body};
    SL_TRY(sl_parameters_known(&root, tables, error));

    /* Clients of this API turn thinking off by not asking for it, so the model has no say. */
    sl_reading reading = {.request = request,
                          .extras = &extras->chat,
                          .thinking = served->thinking == SLUICE_THINK_ON ? SLUICE_THINK_ON
                                                                          : SLUICE_THINK_OFF};
    extras->model = sl_string_of(served->name);
    SL_TRY(sl_parameters_read(&reading, &root, sl_anthropic_thinking_parameters, error));
    request->input = SL_INPUT_CONVERSATION;
    request->conversation.thinking = sl_thinks(&served->checkpoint->chat, reading.thinking);
    request->sampling = sl_default_sampling(served->checkpoint, true, reading.thinking);
    SL_TRY(sl_parameters_read(&reading, &root, cap, error));
    return sl_parameters_read(&reading, &root, PARAMETERS, error);
}

void sl_anthropic_extras_free(sl_anthropic_extras *extras) {
    sl_openai_extras_free(&extras->chat);
    json_decref(extras->tools);
    json_decref(extras->turns);
    *extras = (sl_anthropic_extras){0};
}
