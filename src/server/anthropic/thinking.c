#include "server/anthropic/thinking.h"

#include <limits.h>

sluice_status sl_anthropic_read_effort(sl_reading *reading, const sl_field *field,
                                       sluice_error *error) {
    if (sl_effort_named(field, &reading->request->conversation.effort)) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be low, medium, high, xhigh or max");
}

/* thinking */

static sluice_status read_type(sl_reading *reading, const sl_field *field, sluice_error *error) {
    bool on = sl_field_is(field, "enabled") || sl_field_is(field, "adaptive");
    reading->thinking = on ? SLUICE_THINK_ON : SLUICE_THINK_OFF;
    if (on || sl_field_is(field, "disabled")) return SLUICE_OK;
    return sl_field_unsupported(field, error, "must be enabled, adaptive or disabled");
}

static sluice_status read_budget(sl_reading *reading, const sl_field *field, sluice_error *error) {
    int64_t budget = 0;
    SL_TRY(sl_field_integer(field, 0, INT_MAX, &budget, error));
    reading->request->limits_reasoning = true;
    reading->request->reasoning_budget = (int)budget;
    return SLUICE_OK;
}

/* The forms that are shorter than a summary would need a second model, and so show nothing. */
static sluice_status read_display(sl_reading *reading, const sl_field *field, sluice_error *error) {
    bool omits = sl_field_is(field, "omitted") || sl_field_is(field, "updates") ||
                 sl_field_is(field, "titles");
    sl_anthropic_extras_of(reading)->omits_thinking = omits;
    if (omits || sl_field_is(field, "summarized")) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be summarized, omitted, updates or titles");
}

static sluice_status read_thinking(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    static const sl_parameter members[] = {
        {"type", .read = read_type, .required = true},
        {"budget_tokens", .read = read_budget},
        {"display", .read = read_display},
        {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

/* context_management */

/* Templates can keep the thinking of all turns or of the last. For any other edit the history
 * stays whole, and a client that outgrows the context is told so. */
static sluice_status read_edit(sl_request *request, const sl_field *edit, sluice_error *error) {
    SL_TRY(sl_field_object(edit, error));
    sl_field type = sl_field_member(edit, "type"), keep = sl_field_member(edit, "keep");
    sl_field keep_type = sl_field_member(&keep, "type"), turns = sl_field_member(&keep, "value");
    sl_string name;
    SL_TRY(sl_field_string(&type, &name, error));
    bool clears_thinking = sl_starts_with(name, sl_string_of("clear_thinking_"));
    if (clears_thinking && (sl_field_is(&keep, "all") || sl_field_is(&keep_type, "all")))
        request->conversation.preserve_thinking = SL_PRESERVE_ON;
    else if (clears_thinking && (!keep.json || json_number_value(turns.json) == 1))
        request->conversation.preserve_thinking = SL_PRESERVE_OFF;
    else
        sl_request_pass_over(request, "the context edit", name);
    return SLUICE_OK;
}

static sluice_status read_edits(sl_reading *reading, const sl_field *field, sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    for (size_t i = 0; i < json_array_size(field->json); i++) {
        sl_field edit = sl_field_item(field, i);
        SL_TRY(read_edit(reading->request, &edit, error));
    }
    return SLUICE_OK;
}

static sluice_status read_context_management(sl_reading *reading, const sl_field *field,
                                             sluice_error *error) {
    static const sl_parameter members[] = {{"edits", .read = read_edits}, {0}};
    return sl_parameters_read_all(reading, field, members, error);
}

const sl_parameter sl_anthropic_thinking_parameters[] = {
    {"thinking", .read = read_thinking},
    {"context_management", .read = read_context_management},
    {0},
};
