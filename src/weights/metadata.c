#include "weights/metadata.h"

#include <string.h>

typedef union {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    uint64_t u64;
    int64_t i64;
    float f32;
    double f64;
} scalar;

size_t sl_value_type_bytes(sl_value_type type) {
    static const uint8_t bytes[SL_VALUE_TYPE_COUNT] = {
        [SL_VALUE_U8] = 1,  [SL_VALUE_I8] = 1,  [SL_VALUE_BOOL] = 1, [SL_VALUE_U16] = 2,
        [SL_VALUE_I16] = 2, [SL_VALUE_U32] = 4, [SL_VALUE_I32] = 4,  [SL_VALUE_F32] = 4,
        [SL_VALUE_U64] = 8, [SL_VALUE_I64] = 8, [SL_VALUE_F64] = 8,
    };
    return bytes[type];
}

/* The rest of the union stays zero, so `u64` holds any unsigned type. */
static scalar load(sl_value value) {
    scalar loaded = {.u64 = 0};
    memcpy(&loaded, value.data, sl_value_type_bytes(value.type));
    return loaded;
}

bool sl_string_is(sl_string string, const char *text) {
    return string.size == strlen(text) && (!string.size || !memcmp(string.data, text, string.size));
}

bool sl_value_integer(sl_value value, int64_t *integer) {
    if (!value.data) return false;
    scalar loaded = load(value);
    switch (value.type) {
    case SL_VALUE_U8:
    case SL_VALUE_U16:
    case SL_VALUE_U32:
    case SL_VALUE_U64:
        if (loaded.u64 > INT64_MAX) return false;
        *integer = (int64_t)loaded.u64;
        return true;
    case SL_VALUE_BOOL:
        *integer = loaded.u8 != 0;
        return true;
    case SL_VALUE_I8:
        *integer = (int64_t)loaded.i8;
        return true;
    case SL_VALUE_I16:
        *integer = loaded.i16;
        return true;
    case SL_VALUE_I32:
        *integer = loaded.i32;
        return true;
    case SL_VALUE_I64:
        *integer = loaded.i64;
        return true;
    default:
        return false;
    }
}

bool sl_value_real(sl_value value, double *real) {
    int64_t integer;
    if (sl_value_integer(value, &integer)) {
        *real = (double)integer;
        return true;
    }
    if (!value.data || (value.type != SL_VALUE_F32 && value.type != SL_VALUE_F64)) return false;
    *real = value.type == SL_VALUE_F32 ? load(value).f32 : load(value).f64;
    return true;
}

bool sl_value_string(sl_value value, sl_string *string) {
    if (!value.data || value.type != SL_VALUE_STRING) return false;
    uint64_t size;
    memcpy(&size, value.data, sizeof size);
    *string = (sl_string){(const char *)value.data + sizeof size, size};
    return true;
}

bool sl_value_next(sl_value *array, sl_value *item) {
    if (!array->count) return false;
    *item = (sl_value){.data = array->data, .type = array->item_type};
    sl_string string;
    array->data = sl_value_string(*item, &string) ? (const uint8_t *)string.data + string.size
                                                  : item->data + sl_value_type_bytes(item->type);
    array->count--;
    return true;
}
