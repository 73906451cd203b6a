#include "weights/drafts.h"

#include "base/sizes.h"
#include "weights/file.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TYPE_AT, FILL_AT, SIZES_AT }; /* in a tensor's array */
enum { GGUF_VERSION = 3, GGUF_ALIGNMENT = 32, OPEN_FOLDERS = 8 };

typedef struct {
    const char *name;
    uint32_t number;
    size_t block_values, block_bytes;
} type_info;

json_t *draft(const char *text) {
    sl_buffer copy = text_bytes(text);
    for (size_t i = 0; i < copy.size; i++)
        if (copy.data[i] == '\'') copy.data[i] = '"';
    json_error_t fault;
    json_t *json = json_loads(copy.data, JSON_ALLOW_NUL, &fault);
    sl_buffer_free(&copy);
    if (!json) fail_msg("%s in %s", fault.text, text);
    return json;
}

json_t *revise(json_t *object, const char *changes) {
    json_t *members = draft(changes ? changes : "{}"), *value;
    const char *key;
    json_object_foreach(members, key, value) {
        assert_int_equal(json_is_null(value) ? json_object_del(object, key)
                                             : json_object_set(object, key, value),
                         0);
    }
    json_decref(members);
    return object;
}

static void put_number(sl_buffer *bytes, uint64_t number, size_t size) {
    sl_buffer_append(bytes, &number, size);
}

static void put_string(sl_buffer *bytes, const char *text, size_t size) {
    put_number(bytes, size, sizeof(uint64_t));
    sl_buffer_append(bytes, text, size);
}

static void pad(sl_buffer *bytes, size_t alignment) {
    while (bytes->size % alignment) put_number(bytes, 0, 1);
}

static sl_value_type value_type(const json_t *value) {
    if (json_is_array(value)) return SL_VALUE_ARRAY;
    if (json_is_string(value)) return SL_VALUE_STRING;
    if (json_is_boolean(value)) return SL_VALUE_BOOL;
    if (json_is_real(value)) return SL_VALUE_F32;
    json_int_t integer = json_integer_value(value);
    return integer < 0 || integer > UINT32_MAX ? SL_VALUE_I64 : SL_VALUE_U32;
}

static void put_scalar(sl_buffer *bytes, const json_t *value) {
    sl_value_type type = value_type(value);
    float real = (float)json_real_value(value);
    if (type == SL_VALUE_STRING)
        put_string(bytes, json_string_value(value), json_string_length(value));
    else if (type == SL_VALUE_F32)
        sl_buffer_append(bytes, &real, sizeof real);
    else
        put_number(bytes, (uint64_t)json_integer_value(value) + json_is_true(value),
                   sl_value_type_bytes(type));
}

static void put_value(sl_buffer *bytes, const json_t *value) {
    put_number(bytes, value_type(value), sizeof(uint32_t));
    if (!json_is_array(value)) {
        put_scalar(bytes, value);
        return;
    }
    put_number(bytes, value_type(json_array_get(value, 0)), sizeof(uint32_t));
    put_number(bytes, json_array_size(value), sizeof(uint64_t));
    for (size_t i = 0; i < json_array_size(value); i++) put_scalar(bytes, json_array_get(value, i));
}

/* Any other type takes a byte for each value. */
static type_info type_of(const json_t *tensor) {
    static const type_info known[] = {
        {"F32", 0, 1, 4},       {"F16", 1, 1, 2},       {"BF16", 30, 1, 2},     {"Q8_0", 8, 32, 34},
        {"Q4_K", 12, 256, 144}, {"Q5_K", 13, 256, 176}, {"Q6_K", 14, 256, 210},
    };
    const json_t *type = json_array_get(tensor, TYPE_AT);
    for (size_t i = 0; json_is_string(type) && i < SL_COUNT(known); i++)
        if (strcmp(known[i].name, json_string_value(type)) == 0) return known[i];
    return (type_info){json_string_value(type), (uint32_t)json_integer_value(type), 1, 1};
}

static void put_values(sl_buffer *bytes, const json_t *tensor) {
    type_info type = type_of(tensor);
    size_t count = 1;
    for (size_t i = SIZES_AT; i < json_array_size(tensor); i++)
        count *= (size_t)json_integer_value(json_array_get(tensor, i));
    float fill = (float)json_number_value(json_array_get(tensor, FILL_AT));
    if (type.block_bytes == sizeof fill)
        for (size_t i = 0; i < count; i++) sl_buffer_append(bytes, &fill, sizeof fill);
    else
        for (size_t i = 0; i < count / type.block_values * type.block_bytes; i++)
            put_number(bytes, 0, 1);
}

static void put_tensor_entry(sl_buffer *bytes, const char *name, const json_t *tensor,
                             size_t offset) {
    put_string(bytes, name, strlen(name));
    put_number(bytes, json_array_size(tensor) - SIZES_AT, sizeof(uint32_t));
    for (size_t i = json_array_size(tensor); i-- > SIZES_AT;)
        put_number(bytes, (uint64_t)json_integer_value(json_array_get(tensor, i)),
                   sizeof(uint64_t));
    put_number(bytes, type_of(tensor).number, sizeof(uint32_t));
    put_number(bytes, offset, sizeof(uint64_t));
}

sl_buffer gguf_bytes(json_t *metadata, json_t *tensors) {
    json_int_t stated = json_integer_value(json_object_get(metadata, "general.alignment"));
    size_t alignment = stated > 0 ? (size_t)stated : GGUF_ALIGNMENT;
    sl_buffer bytes = text_bytes("GGUF"), data = {0};
    put_number(&bytes, GGUF_VERSION, sizeof(uint32_t));
    put_number(&bytes, json_object_size(tensors), sizeof(uint64_t));
    put_number(&bytes, json_object_size(metadata), sizeof(uint64_t));
    const char *name;
    json_t *value;
    json_object_foreach(metadata, name, value) {
        put_string(&bytes, name, strlen(name));
        put_value(&bytes, value);
    }
    json_object_foreach(tensors, name, value) {
        pad(&data, alignment);
        put_tensor_entry(&bytes, name, value, data.size);
        put_values(&data, value);
    }
    if (json_object_size(tensors)) pad(&bytes, alignment);
    sl_buffer_append(&bytes, data.data, data.size);
    sl_buffer_free(&data);
    json_decref(metadata);
    json_decref(tensors);
    return bytes;
}

sl_buffer safetensors_bytes(json_t *tensors) {
    json_t *header = draft("{'__metadata__': {'format': 'pt'}}"), *tensor;
    sl_buffer bytes = {0}, data = {0};
    const char *name;
    json_object_foreach(tensors, name, tensor) {
        json_t *shape = json_copy(tensor);
        for (int i = 0; i < SIZES_AT; i++) json_array_remove(shape, 0);
        json_int_t begin = (json_int_t)data.size;
        put_values(&data, tensor);
        json_object_set_new(header, name,
                            json_pack("{s:s, s:o, s:[II]}", "dtype", type_of(tensor).name, "shape",
                                      shape, "data_offsets", begin, (json_int_t)data.size));
    }
    sl_buffer text = json_bytes(header);
    put_string(&bytes, text.data, text.size);
    sl_buffer_append(&bytes, data.data, data.size);
    sl_buffer_free(&text);
    sl_buffer_free(&data);
    json_decref(tensors);
    return bytes;
}

sl_buffer json_bytes(json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT);
    sl_buffer bytes = text_bytes(text);
    free(text);
    json_decref(json);
    return bytes;
}

sl_buffer text_bytes(const char *text) {
    sl_buffer bytes = {0};
    sl_buffer_append_text(&bytes, text);
    return bytes;
}

char *locate(const sl_buffer *bytes, const char *text) {
    char *found = memmem(bytes->data, bytes->size, text, strlen(text));
    assert_non_null(found);
    return found;
}

int enter_scratch(void **state) {
    const char *parent = getenv("TMPDIR");
    char *folder = *state = sl_join_path(parent ? parent : "/tmp", "sluice-test-XXXXXX");
    return folder && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int leave_scratch(void **state) {
    int result = nftw(*state, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

void save(const char *path, sl_buffer bytes) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes.data, 1, bytes.size, file), bytes.size);
    assert_int_equal(fclose(file), 0);
    sl_buffer_free(&bytes);
}

void assert_error(sluice_status status, const sluice_error *error, sluice_status expected,
                  const char *words) {
    if (status == SLUICE_OK) fail_msg("no error, but expected \"%s\"", words);
    if (status != expected || !strstr(error->message, words))
        fail_msg("got %d \"%s\", but expected %d \"%s\"", status, error->message, expected, words);
}

sl_source *opened(const char *path) {
    sl_source *source;
    sluice_error error;
    if (sl_source_open(path, &source, &error) != SLUICE_OK) fail_msg("%s", error.message);
    return source;
}

void assert_open_fails(const char *path, sluice_status expected, const char *words) {
    sl_source *source;
    sluice_error error;
    assert_error(sl_source_open(path, &source, &error), &error, expected, words);
    assert_null(source);
}
