/* A place in a request's JSON. Its value is read by type, and a refusal names its path. */
#ifndef SL_SERVER_FIELD_H
#define SL_SERVER_FIELD_H

#include "base/error.h"
#include "text/slice.h"

/* The body is the field with no parent. */
typedef struct sl_field {
    json_t *json; /* NULL if the value is absent or null, which mean the same */
    const struct sl_field *parent;
    const char *name; /* NULL for an item of an array */
    size_t index;
} sl_field;

sl_field sl_field_member(const sl_field *object, const char *name);
sl_field sl_field_item(const sl_field *array, size_t index);

/* Whether it is this string. */
bool sl_field_is(const sl_field *field, const char *text);

/* The message is the field's path in quotes, such as 'messages[2].role', and then the format. */
void sl_field_error(const sl_field *field, sluice_error *error, sluice_status status,
                    const char *format, ...) __attribute__((format(printf, 4, 5)));

#define sl_field_invalid(field, error, ...)                                                        \
    (sl_field_error(field, error, SLUICE_ERR_ARGUMENT, __VA_ARGS__), SLUICE_ERR_ARGUMENT)
#define sl_field_unsupported(field, error, ...)                                                    \
    (sl_field_error(field, error, SLUICE_ERR_UNSUPPORTED, __VA_ARGS__), SLUICE_ERR_UNSUPPORTED)

/* The path that such a message begins with. Empty for any other message. */
sl_string sl_field_named_by(const char *message);

/* Each fails if the field is absent or of another type. */
sluice_status sl_field_object(const sl_field *field, sluice_error *error);
sluice_status sl_field_array(const sl_field *field, sluice_error *error);
sluice_status sl_field_string(const sl_field *field, sl_string *value, sluice_error *error);
sluice_status sl_field_boolean(const sl_field *field, bool *value, sluice_error *error);
sluice_status sl_field_number(const sl_field *field, double *value, sluice_error *error);

/* Takes 8.0 for 8, as JSON does. */
sluice_status sl_field_integer(const sl_field *field, int64_t low, int64_t high, int64_t *value,
                               sluice_error *error);

#endif
