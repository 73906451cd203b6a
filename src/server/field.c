#include "server/field.h"

#include "text/unicode.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_NAME_BYTES = 64, MAX_PATH_BYTES = 512, MAX_REASON_BYTES = 384 };

/* Up to here a double holds every integer. */
static const double MAX_EXACT_REAL = 0x1p53;

static json_t *unless_null(json_t *json) {
    return json_is_null(json) ? NULL : json;
}

sl_field sl_field_member(const sl_field *object, const char *name) {
    return (sl_field){unless_null(json_object_get(object->json, name)), object, name, 0};
}

sl_field sl_field_item(const sl_field *array, size_t index) {
    return (sl_field){unless_null(json_array_get(array->json, index)), array, NULL, index};
}

bool sl_field_is(const sl_field *field, const char *text) {
    return json_is_string(field->json) && sl_string_is(sl_string_of_json(field->json), text);
}

/* The client chooses names, so a long one is cut, between two characters. */
static int quotable_bytes(const char *name) {
    sl_string rest = {name, strnlen(name, MAX_NAME_BYTES)};
    while (sl_utf8_take(&rest) >= 0) continue;
    return (int)(rest.data - name);
}

static void append_path(const sl_field *field, char path[MAX_PATH_BYTES]) {
    if (!field->parent) return;
    append_path(field->parent, path);
    size_t used = strlen(path);
    if (field->name)
        (void)snprintf(path + used, MAX_PATH_BYTES - used, "%s%.*s", used ? "." : "",
                       quotable_bytes(field->name), field->name);
    else
        (void)snprintf(path + used, MAX_PATH_BYTES - used, "[%zu]", field->index);
}

void sl_field_error(const sl_field *field, sluice_error *error, sluice_status status,
                    const char *format, ...) {
    char path[MAX_PATH_BYTES] = "", reason[MAX_REASON_BYTES];
    append_path(field, path);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    sl_error_set(error, status, "'%s' %s", path, reason);
}

sl_string sl_field_named_by(const char *message) {
    return sl_before_first(sl_string_of(message[0] == '\'' ? message + 1 : ""), "' ");
}

static sluice_status expect(const sl_field *field, bool fits, const char *kind,
                            sluice_error *error) {
    if (fits) return SLUICE_OK;
    return sl_field_invalid(field, error, "%smust be %s", field->json ? "" : "is missing; it ",
                            kind);
}

sluice_status sl_field_object(const sl_field *field, sluice_error *error) {
    return expect(field, json_is_object(field->json), "an object", error);
}

sluice_status sl_field_array(const sl_field *field, sluice_error *error) {
    return expect(field, json_is_array(field->json), "an array", error);
}

sluice_status sl_field_string(const sl_field *field, sl_string *value, sluice_error *error) {
    *value = sl_string_of_json(field->json);
    return expect(field, json_is_string(field->json), "a string", error);
}

sluice_status sl_field_boolean(const sl_field *field, bool *value, sluice_error *error) {
    *value = json_is_true(field->json);
    return expect(field, json_is_boolean(field->json), "true or false", error);
}

sluice_status sl_field_number(const sl_field *field, double *value, sluice_error *error) {
    *value = json_number_value(field->json);
    return expect(field, json_is_number(field->json), "a number", error);
}

sluice_status sl_field_integer(const sl_field *field, int64_t low, int64_t high, int64_t *value,
                               sluice_error *error) {
    double real = json_real_value(field->json);
    if (fabs(real) > MAX_EXACT_REAL)
        return sl_field_invalid(field, error, "must be an integer from %lld to %lld",
                                (long long)low, (long long)high);
    bool whole = json_is_real(field->json) && real == trunc(real);
    *value = whole ? (int64_t)real : json_integer_value(field->json);
    SL_TRY(expect(field, whole || json_is_integer(field->json), "an integer", error));
    if (*value >= low && *value <= high) return SLUICE_OK;
    return sl_field_invalid(field, error, "is %lld; it must be from %lld to %lld",
                            (long long)*value, (long long)low, (long long)high);
}
