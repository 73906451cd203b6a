/* The parameters that say how tokens are drawn and when they stop. */
#include "server/openai/parameters.h"

#include "base/sizes.h"

#include <float.h>

/* The engine knows the ranges. Asking it after each setting tells which one is at fault. */
static sluice_status check_range(const sl_reading *reading, const sl_field *field,
                                 sluice_error *error) {
    sl_sampling checked;
    sluice_error fault;
    if (sl_sampling_from(&reading->request->sampling, &checked, &fault) == SLUICE_OK)
        return SLUICE_OK;
    return sl_field_invalid(field, error, "is out of range: %s", fault.message);
}

static sluice_status read_real(sl_reading *reading, const sl_field *field, float *setting,
                               sluice_error *error) {
    double value = 0;
    SL_TRY(sl_field_number(field, &value, error));
    *setting = (float)value;
    return check_range(reading, field, error);
}

sluice_status sl_read_temperature(sl_reading *reading, const sl_field *field, sluice_error *error) {
    return read_real(reading, field, &reading->request->sampling.temperature, error);
}

sluice_status sl_read_top_p(sl_reading *reading, const sl_field *field, sluice_error *error) {
    float *top_p = &reading->request->sampling.top_p;
    if (!json_is_number(field->json) || json_number_value(field->json) != 0)
        return read_real(reading, field, top_p, error);
    *top_p = FLT_MIN; /* the API allows 0, which keeps the best token */
    return SLUICE_OK;
}

static sluice_status read_min_p(sl_reading *reading, const sl_field *field, sluice_error *error) {
    return read_real(reading, field, &reading->request->sampling.min_p, error);
}

static sluice_status read_presence(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    return read_real(reading, field, &reading->request->sampling.presence_penalty, error);
}

static sluice_status read_frequency(sl_reading *reading, const sl_field *field,
                                    sluice_error *error) {
    return read_real(reading, field, &reading->request->sampling.frequency_penalty, error);
}

static sluice_status read_repetition(sl_reading *reading, const sl_field *field,
                                     sluice_error *error) {
    return read_real(reading, field, &reading->request->sampling.repetition_penalty, error);
}

sluice_status sl_read_top_k(sl_reading *reading, const sl_field *field, sluice_error *error) {
    int limit = 0;
    SL_TRY(sl_read_token_limit(field, 0, &limit, error));
    reading->request->sampling.top_k = SL_MAX(limit, 0);
    return SLUICE_OK;
}

/* Clients of other local servers send -1 for a fresh seed. */
static sluice_status read_seed(sl_reading *reading, const sl_field *field, sluice_error *error) {
    int64_t seed = 0;
    SL_TRY(sl_field_integer(field, INT64_MIN, INT64_MAX, &seed, error));
    if (seed != -1) reading->request->sampling.seed = (uint64_t)seed;
    return SLUICE_OK;
}

sluice_status sl_read_max_tokens(sl_reading *reading, const sl_field *field, sluice_error *error) {
    int limit = 0;
    SL_TRY(sl_read_token_limit(field, 1, &limit, error));
    reading->request->max_tokens = SL_MAX(limit, 0);
    return SLUICE_OK;
}

static sluice_status read_ignore_eos(sl_reading *reading, const sl_field *field,
                                     sluice_error *error) {
    return sl_field_boolean(field, &reading->request->ignore_end, error);
}

static sluice_status add_stop(sl_reading *reading, const sl_field *field, sluice_error *error) {
    sl_string stop;
    SL_TRY(sl_field_string(field, &stop, error));
    if (strlen(stop.data) != stop.size) return sl_field_invalid(field, error, "holds U+0000");
    if (stop.size > SL_MAX_STOP_BYTES)
        return sl_field_invalid(field, error, "has %zu bytes; the limit is %d", stop.size,
                                SL_MAX_STOP_BYTES);
    /* An empty one is a form's blank field, and asks for nothing. */
    if (stop.size) reading->extras->stops[reading->request->stop_count++] = stop.data;
    return SLUICE_OK;
}

sluice_status sl_read_stop(sl_reading *reading, const sl_field *field, sluice_error *error) {
    reading->request->stops = reading->extras->stops;
    if (!json_is_array(field->json)) return add_stop(reading, field, error);
    size_t count = json_array_size(field->json);
    if (count > SL_MAX_STOPS)
        return sl_field_invalid(field, error, "has %zu strings; the limit is %d", count,
                                SL_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        sl_field stop = sl_field_item(field, i);
        SL_TRY(add_stop(reading, &stop, error));
    }
    return SLUICE_OK;
}

const sl_parameter sl_sampling_parameters[] = {
    {"temperature", .read = sl_read_temperature},
    {"top_p", .read = sl_read_top_p},
    {"presence_penalty", .read = read_presence},
    {"frequency_penalty", .read = read_frequency},
    {"seed", .read = read_seed},
    {"max_completion_tokens", .read = sl_read_max_tokens},
    {"max_tokens", .read = sl_read_max_tokens, .same_as = "max_completion_tokens"},
    {"stop", .read = sl_read_stop},
    {"n", .only = {"1"}},
    {"best_of", .only = {"1"}},
    {"logit_bias", .only = {"{}"}},

    /* From other local servers. */
    {"top_k", .read = sl_read_top_k},
    {"min_p", .read = read_min_p},
    {"repetition_penalty", .read = read_repetition},
    {"repeat_penalty", .read = read_repetition, .same_as = "repetition_penalty"},
    {"ignore_eos", .read = read_ignore_eos},
    {"typical_p", .only = {"1"}},
    {"skip_special_tokens", .only = {"false"}},
    {"min_tokens", .only = {"0"}},
    {"stop_token_ids", .only = {"[]"}},
    {"include_stop_str_in_output", .only = {"false"}},
    {0},
};
