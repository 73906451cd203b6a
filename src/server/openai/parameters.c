#include "server/openai/parameters.h"

#include "base/sizes.h"

#include <limits.h>

static bool same_value(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b)) return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static sluice_status check_asks_nothing(const sl_parameter *parameter, const sl_field *field,
                                        sluice_error *error) {
    const char *const *only = parameter->only;
    if (!only[0]) return sl_field_unsupported(field, error, "is not supported");
    for (size_t i = 0; i < SL_COUNT(parameter->only) && only[i]; i++) {
        json_t *value = json_loads(only[i], JSON_DECODE_ANY, NULL);
        if (!value) return sl_out_of_memory(error);
        bool same = same_value(value, field->json);
        json_decref(value);
        if (same) return SLUICE_OK;
    }
    return sl_field_unsupported(field, error, "is supported only as %s%s%s", only[0],
                                only[1] ? " or " : "", only[1] ? only[1] : "");
}

static sluice_status read_one(sl_reading *reading, const sl_parameter *parameter,
                              const sl_field *field, sluice_error *error) {
    if (!parameter->read) return check_asks_nothing(parameter, field, error);
    if (parameter->same_as) {
        sl_field other = sl_field_member(field->parent, parameter->same_as);
        if (other.json && !same_value(other.json, field->json))
            return sl_field_invalid(field, error, "differs from '%s'; give one of them",
                                    other.name);
    }
    return parameter->read(reading, field, error);
}

sluice_status sl_parameters_read(sl_reading *reading, const sl_field *object,
                                 const sl_parameter *table, sluice_error *error) {
    for (const sl_parameter *parameter = table; parameter->name; parameter++) {
        sl_field field = sl_field_member(object, parameter->name);
        if (field.json || parameter->required) SL_TRY(read_one(reading, parameter, &field, error));
    }
    return SLUICE_OK;
}

static bool is_known(const char *name, const sl_parameter *const *tables) {
    for (; *tables; tables++)
        for (const sl_parameter *parameter = *tables; parameter->name; parameter++)
            if (strcmp(name, parameter->name) == 0) return true;
    return false;
}

sluice_status sl_parameters_known(const sl_field *object, const sl_parameter *const *tables,
                                  sluice_error *error) {
    json_t *json = object->json;
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        sl_field field = sl_field_member(object, json_object_iter_key(at));
        if (field.json && !is_known(field.name, tables))
            return sl_field_unsupported(&field, error, "is not a parameter that Sluice knows");
    }
    return SLUICE_OK;
}

sluice_status sl_parameters_read_all(sl_reading *reading, const sl_field *object,
                                     const sl_parameter *table, sluice_error *error) {
    SL_TRY(sl_field_object(object, error));
    SL_TRY(sl_parameters_known(object, (const sl_parameter *[]){table, NULL}, error));
    return sl_parameters_read(reading, object, table, error);
}

sluice_status sl_read_label(sl_reading *reading, const sl_field *field, sluice_error *error) {
    (void)reading;
    sl_string label;
    return sl_field_string(field, &label, error);
}

sluice_status sl_check_object(sl_reading *reading, const sl_field *field, sluice_error *error) {
    (void)reading;
    return sl_field_object(field, error);
}

sluice_status sl_read_token_limit(const sl_field *field, int least, int *limit,
                                  sluice_error *error) {
    int64_t count = INT_MAX;
    if (json_number_value(field->json) < INT_MAX)
        SL_TRY(sl_field_integer(field, INT64_MIN, INT64_MAX, &count, error));
    if (count < least && count != -1)
        return sl_field_invalid(field, error, "must be at least %d, or -1 for no limit", least);
    *limit = (int)count;
    return SLUICE_OK;
}
