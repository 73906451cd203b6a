#include "server/demands.h"

#include "text/json_text.h"
#include "text/slice.h"

#include <stdlib.h>

const json_t *sl_callable_tools(const sl_request *request) {
    return request->ignore_calls ? NULL : request->conversation.tools;
}

static const json_t *schema_of(const sl_reply_format *format) {
    return format->kind == SL_FORMAT_JSON_SCHEMA ? format->schema : NULL;
}

/* In the spelling that the schemas of tools have. */
static sluice_status append_schema(const json_t *schema, sl_buffer *note, sluice_error *error) {
    char *text = json_dumps(schema, JSON_COMPACT | JSON_ENCODE_ANY);
    if (!text) return sl_out_of_memory(error);
    sl_json_result result = sl_json_respell(sl_string_of(text), note);
    free(text);
    if (result == SL_JSON_OK) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "the schema is nested more than %d deep",
                   SL_MAX_JSON_DEPTH);
}

sluice_status sl_describe_format(const sl_reply_format *format, sl_buffer *note,
                                 sluice_error *error) {
    if (format->kind == SL_FORMAT_TEXT) return note->failed ? sl_out_of_memory(error) : SLUICE_OK;
    const json_t *schema = schema_of(format);
    if (note->size) sl_buffer_append_text(note, "\n\n");
    sl_buffer_append_text(note, "# Response Format\n\n");
    sl_append(note, format->description);
    if (format->description.size) sl_buffer_append_text(note, "\n\n");
    sl_buffer_append_text(note, schema ? "Answer only with JSON that follows this schema:\n"
                                       : "Answer only with a JSON object.");
    if (schema) SL_TRY(append_schema(schema, note, error));
    return note->failed ? sl_out_of_memory(error) : SLUICE_OK;
}

sluice_status sl_compile_demands(const sl_served *served, const sl_request *request,
                                 sl_opening opening, sl_constraint *constraint,
                                 sluice_error *error) {
    const sl_checkpoint *checkpoint = served->checkpoint;
    sl_demands demands = {.opening = opening,
                          .template = checkpoint->chat.template,
                          .json = request->format.kind != SL_FORMAT_TEXT,
                          .schema = schema_of(&request->format),
                          .strict = request->format.strict,
                          .tools = sl_callable_tools(request),
                          .call_required = request->call_required,
                          .call_name = request->call_name};
    bool shapes_answer = demands.json || demands.call_required || demands.call_name.size;
    /* The server stops at the first call anyway, so this alone is no reason for masks. */
    demands.single_call = shapes_answer && request->single_call;
    if (shapes_answer && request->conversation.continues)
        return sl_fail(
            error, SLUICE_ERR_UNSUPPORTED,
            "an assistant's message cannot be continued when JSON or a call is required");
    SL_TRY(sl_constraint_open(served->lexicon, checkpoint->weights.shape.tokens, &demands,
                              constraint, error));
    if (constraint->matcher && request->ignore_end)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "end tokens cannot be ignored when a format or a call is enforced");
    return SLUICE_OK;
}
