/* The values of a GGUF file's metadata. They point into the mapped file and were checked against
 * its bounds when it was opened. Each reader returns false, and leaves its output alone, when the
 * value is absent or of another kind. */
#ifndef SL_WEIGHTS_METADATA_H
#define SL_WEIGHTS_METADATA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Numbered as in the file. */
typedef enum {
    SL_VALUE_U8,
    SL_VALUE_I8,
    SL_VALUE_U16,
    SL_VALUE_I16,
    SL_VALUE_U32,
    SL_VALUE_I32,
    SL_VALUE_F32,
    SL_VALUE_BOOL,
    SL_VALUE_STRING,
    SL_VALUE_ARRAY,
    SL_VALUE_U64,
    SL_VALUE_I64,
    SL_VALUE_F64,
    SL_VALUE_TYPE_COUNT
} sl_value_type;

typedef struct {
    const uint8_t *data; /* NULL when the key is absent */
    sl_value_type type;
    sl_value_type item_type; /* of an array; never itself an array */
    size_t count;            /* items of an array, and otherwise 0 */
} sl_value;

/* Bytes as the file has them: no NUL follows, and they need not be UTF-8. */
typedef struct {
    const char *data;
    size_t size;
} sl_string;

bool sl_string_is(sl_string string, const char *text);

/* Any integer that fits, and booleans as 0 or 1. */
bool sl_value_integer(sl_value value, int64_t *integer);
/* Floats and integers. */
bool sl_value_real(sl_value value, double *real);
bool sl_value_string(sl_value value, sl_string *string);

/* Takes the first item off an array; false when none is left.
 *
 *     for (sl_value item; sl_value_next(&array, &item);) ... */
bool sl_value_next(sl_value *array, sl_value *item);

/* Bytes of one value of this type; 0 for strings and arrays, whose sizes vary. */
size_t sl_value_type_bytes(sl_value_type type);

#endif
