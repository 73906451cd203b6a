#include "server/demands.h"

#include "text/json_text.h"
#include "text/slice.h"

const json_t *sl_callable_tools(const sl_request *request) {
    return request->ignore_calls ? NULL : request->conversation.tools;
}

static const json_t *schema_of(const sl_reply_format *format) {
    return format->kind == SL_FORMAT_JSON_SCHEMA ? format->schema : NULL;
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
    if (schema) (void)sl_json_write(note, schema); /* a body is less deep than its limit */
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
                          .call_name = request->call_name,
                          .single_call = request->single_call};
    bool shapes_answer = demands.json || demands.call_required || demands.call_name.size;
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
