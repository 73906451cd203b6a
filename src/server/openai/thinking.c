/* Clients spell the controls of reasoning in many ways. All are taken, and they must agree. */
#include "server/openai/parameters.h"

#include "base/sizes.h"

static sluice_status contradiction(const sl_field *field, sluice_error *error) {
    return sl_field_invalid(field, error, "contradicts another setting of the request");
}

static sluice_status set_switch(sl_reading *reading, const sl_field *field, bool on,
                                sluice_error *error) {
    sluice_thinking wanted = on ? SLUICE_THINK_ON : SLUICE_THINK_OFF;
    if (reading->thinking != SLUICE_THINK_DEFAULT && reading->thinking != wanted)
        return contradiction(field, error);
    reading->thinking = wanted;
    return SLUICE_OK;
}

static sluice_status read_switch(sl_reading *reading, const sl_field *field, sluice_error *error) {
    bool on = false;
    SL_TRY(sl_field_boolean(field, &on, error));
    return set_switch(reading, field, on, error);
}

static sluice_status read_type(sl_reading *reading, const sl_field *field, sluice_error *error) {
    bool on = sl_field_is(field, "enabled") || sl_field_is(field, "adaptive");
    if (on || sl_field_is(field, "disabled")) return set_switch(reading, field, on, error);
    return sl_field_invalid(field, error, "must be enabled, adaptive or disabled");
}

bool sl_effort_named(const sl_field *field, sl_effort *effort) {
    static const struct {
        const char *name;
        sl_effort effort;
    } levels[] = {{"minimal", SL_EFFORT_LOW},   {"low", SL_EFFORT_LOW},
                  {"medium", SL_EFFORT_MEDIUM}, {"high", SL_EFFORT_HIGH},
                  {"xhigh", SL_EFFORT_HIGH},    {"max", SL_EFFORT_HIGH}};
    for (size_t i = 0; i < SL_COUNT(levels); i++) {
        if (!sl_field_is(field, levels[i].name)) continue;
        *effort = levels[i].effort;
        return true;
    }
    return false;
}

static sluice_status read_effort(sl_reading *reading, const sl_field *field, sluice_error *error) {
    if (sl_field_is(field, "none")) return set_switch(reading, field, false, error);
    sl_effort *effort = &reading->request->conversation.effort, earlier = *effort;
    if (!sl_effort_named(field, effort))
        return sl_field_invalid(field, error,
                                "must be none, minimal, low, medium, high, xhigh or max");
    return earlier == SL_EFFORT_DEFAULT || earlier == *effort ? SLUICE_OK
                                                              : contradiction(field, error);
}

static sluice_status read_budget(sl_reading *reading, const sl_field *field, sluice_error *error) {
    sl_request *request = reading->request;
    int budget = 0;
    SL_TRY(sl_read_token_limit(field, 0, &budget, error));
    if (reading->has_budget && request->reasoning_budget != budget)
        return contradiction(field, error);
    reading->has_budget = true;
    request->reasoning_budget = budget;
    request->limits_reasoning = budget >= 0;
    return SLUICE_OK;
}

static sluice_status read_preserve(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    bool keep = false;
    SL_TRY(sl_field_boolean(field, &keep, error));
    sl_preserve *preserve = &reading->request->conversation.preserve_thinking;
    sl_preserve wanted = keep ? SL_PRESERVE_ON : SL_PRESERVE_OFF;
    if (*preserve != SL_PRESERVE_DEFAULT && *preserve != wanted) return contradiction(field, error);
    *preserve = wanted;
    return SLUICE_OK;
}

static sluice_status read_template_arguments(sl_reading *reading, const sl_field *field,
                                             sluice_error *error) {
    static const sl_parameter members[] = {
        {"enable_thinking", .read = read_switch},     {"thinking", .read = read_switch},
        {"reasoning_effort", .read = read_effort},    {"thinking_budget", .read = read_budget},
        {"preserve_thinking", .read = read_preserve}, {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

static sluice_status read_thinking(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    static const sl_parameter members[] = {
        {"type", .read = read_type},
        {"budget_tokens", .read = read_budget},
        {0},
    };
    if (json_is_boolean(field->json)) return read_switch(reading, field, error);
    return sl_parameters_read_all(reading, field, members, error);
}

static sluice_status read_reasoning(sl_reading *reading, const sl_field *field,
                                    sluice_error *error) {
    static const sl_parameter members[] = {
        {"enabled", .read = read_switch},    {"effort", .read = read_effort},
        {"max_tokens", .read = read_budget}, {"summary", .only = {"\"auto\"", "\"detailed\""}},
        {"exclude", .only = {"false"}},      {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}

const sl_parameter sl_thinking_parameters[] = {
    {"chat_template_kwargs", .read = read_template_arguments},
    {"reasoning_effort", .read = read_effort},
    {"enable_thinking", .read = read_switch},
    {"think", .read = read_switch},
    {"thinking", .read = read_thinking},
    {"reasoning", .read = read_reasoning},
    {"thinking_budget", .read = read_budget},
    {"thinking_token_budget", .read = read_budget},
    {"preserve_thinking", .read = read_preserve},
    {"include_reasoning", .only = {"true"}},
    {0},
};
