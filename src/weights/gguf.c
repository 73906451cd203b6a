/* A GGUF file is a header of counts, key-value pairs and tensor entries, padded to an alignment,
 * and then the tensors' bytes. Every length in it is checked against the bytes that remain. */
#include "weights/gguf.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_VERSION = 2, NEWEST_VERSION = 3, DEFAULT_ALIGNMENT = 32, MAX_ALIGNMENT = 1 << 30 };
enum { QUOTED_KEY_BYTES = 128 };

/* ggml's numbering. A type is decodable when sl_types has its name. */
static const char *const type_names[] = {
    [0] = "F32",     [1] = "F16",      [2] = "Q4_0",   [3] = "Q4_1",    [6] = "Q5_0",
    [7] = "Q5_1",    [8] = "Q8_0",     [9] = "Q8_1",   [10] = "Q2_K",   [11] = "Q3_K",
    [12] = "Q4_K",   [13] = "Q5_K",    [14] = "Q6_K",  [15] = "Q8_K",   [16] = "IQ2_XXS",
    [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S",
    [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",    [25] = "I16",    [26] = "I32",
    [27] = "I64",    [28] = "F64",     [29] = "IQ1_M", [30] = "BF16",   [34] = "TQ1_0",
    [35] = "TQ2_0",  [39] = "MXFP4",   [40] = "NVFP4", [41] = "Q1_0",   [42] = "Q2_0",
};

typedef struct {
    const sl_file *file;
    size_t at;
    sluice_error *error;
} reader;

#define damaged(in, format, ...)                                                                   \
    sl_fail((in)->error, SLUICE_ERR_FORMAT, "%s: " format, (in)->file->path, __VA_ARGS__)

static int quoted_size(sl_string key) {
    return (int)SL_MIN(key.size, QUOTED_KEY_BYTES);
}

static sluice_status skip(reader *in, uint64_t count, size_t item_bytes) {
    if (count > (in->file->size - in->at) / item_bytes)
        return damaged(in, "is cut off inside its header, after %zu bytes; download it again",
                       in->file->size);
    in->at += count * item_bytes;
    return SLUICE_OK;
}

static sluice_status read_number(reader *in, size_t bytes, uint64_t *number) {
    SL_TRY(skip(in, 1, bytes));
    *number = 0;
    memcpy(number, in->file->data + in->at - bytes, bytes);
    return SLUICE_OK;
}

static sluice_status read_string(reader *in, sl_string *string) {
    uint64_t size;
    SL_TRY(read_number(in, sizeof(uint64_t), &size));
    *string = (sl_string){(const char *)in->file->data + in->at, size};
    return skip(in, size, 1);
}

static sluice_status read_signature(reader *in) {
    static const char magic[4] = {'G', 'G', 'U', 'F'};
    SL_TRY(sl_file_refuse_placeholder(in->file, in->error));
    if (memcmp(in->file->data, magic, SL_MIN(in->file->size, sizeof magic)) != 0)
        return sl_fail(in->error, SLUICE_ERR_FORMAT, "%s: is not a GGUF file", in->file->path);
    SL_TRY(skip(in, 1, sizeof magic));

    uint64_t version;
    SL_TRY(read_number(in, sizeof(uint32_t), &version));
    if (version >= OLDEST_VERSION && version <= NEWEST_VERSION) return SLUICE_OK;
    if (version && __builtin_bswap32((uint32_t)version) <= NEWEST_VERSION)
        return sl_fail(in->error, SLUICE_ERR_UNSUPPORTED,
                       "%s: is a big-endian GGUF file; use the little-endian one", in->file->path);
    return sl_fail(in->error, SLUICE_ERR_UNSUPPORTED,
                   "%s: has GGUF version %" PRIu64 "; Sluice reads versions %d and %d",
                   in->file->path, version, OLDEST_VERSION, NEWEST_VERSION);
}

static sluice_status read_count(reader *in, const char *things, int limit, uint64_t *count) {
    SL_TRY(read_number(in, sizeof(uint64_t), count));
    if (*count <= (uint64_t)limit) return SLUICE_OK;
    return damaged(in, "claims %" PRIu64 " %s; the limit is %d", *count, things, limit);
}

static sluice_status read_value_type(reader *in, sl_string key, sl_value_type *type) {
    uint64_t number;
    SL_TRY(read_number(in, sizeof(uint32_t), &number));
    if (number >= SL_VALUE_TYPE_COUNT)
        return damaged(in, "key %.*s has the unknown value type %" PRIu64, quoted_size(key),
                       key.data, number);
    *type = (sl_value_type)number;
    return SLUICE_OK;
}

static sluice_status skip_values(reader *in, sl_value_type type, uint64_t count) {
    if (type != SL_VALUE_STRING) return skip(in, count, sl_value_type_bytes(type));
    for (sl_string string; count; count--) SL_TRY(read_string(in, &string));
    return SLUICE_OK;
}

static sluice_status read_array(reader *in, sl_string key, sl_value *array) {
    SL_TRY(read_value_type(in, key, &array->item_type));
    if (array->item_type == SL_VALUE_ARRAY)
        return sl_fail(in->error, SLUICE_ERR_UNSUPPORTED,
                       "%s: key %.*s is an array of arrays, which is not supported", in->file->path,
                       quoted_size(key), key.data);
    uint64_t count;
    SL_TRY(read_number(in, sizeof(uint64_t), &count));
    array->count = count;
    array->data = in->file->data + in->at;
    return skip_values(in, array->item_type, count);
}

static sluice_status read_entry(reader *in, sl_gguf_entry *entry) {
    SL_TRY(read_string(in, &entry->key));
    SL_TRY(read_value_type(in, entry->key, &entry->value.type));
    if (entry->value.type == SL_VALUE_ARRAY) return read_array(in, entry->key, &entry->value);
    entry->value.data = in->file->data + in->at;
    return skip_values(in, entry->value.type, 1);
}

static int by_key(const void *a, const void *b) {
    sl_string left = ((const sl_gguf_entry *)a)->key, right = ((const sl_gguf_entry *)b)->key;
    if (left.size != right.size) return left.size < right.size ? -1 : 1;
    return memcmp(left.data, right.data, left.size);
}

static sluice_status read_metadata(reader *in, size_t count, sl_gguf_metadata *metadata) {
    if (!count) return SLUICE_OK;
    sl_gguf_entry *entries = metadata->entries = calloc(count, sizeof *entries);
    if (!entries) return sl_out_of_memory(in->error);
    for (size_t i = 0; i < count; i++) SL_TRY(read_entry(in, &entries[i]));
    metadata->count = count;

    qsort(entries, count, sizeof *entries, by_key);
    for (size_t i = 1; i < count; i++)
        if (by_key(&entries[i - 1], &entries[i]) == 0)
            return damaged(in, "key %.*s appears twice", quoted_size(entries[i].key),
                           entries[i].key.data);
    return SLUICE_OK;
}

sl_value sl_gguf_value(const sl_gguf_metadata *metadata, const char *key) {
    sl_gguf_entry wanted = {.key = {key, strlen(key)}};
    const sl_gguf_entry *found = metadata->count ? bsearch(&wanted, metadata->entries,
                                                           metadata->count, sizeof wanted, by_key)
                                                 : NULL;
    return found ? found->value : wanted.value;
}

static sluice_status read_alignment(const reader *in, const sl_gguf_metadata *metadata,
                                    size_t *alignment) {
    sl_value value = sl_gguf_value(metadata, "general.alignment");
    int64_t number = DEFAULT_ALIGNMENT;
    if ((value.data && !sl_value_integer(value, &number)) || number < 1 || number > MAX_ALIGNMENT ||
        number & (number - 1))
        return damaged(in, "general.alignment must be a power of two, at most %d", MAX_ALIGNMENT);
    *alignment = (size_t)number;
    return SLUICE_OK;
}

static sluice_status read_tensor(reader *in, sl_stored_tensor *tensor, uint64_t *offset) {
    sl_string name;
    uint64_t rank, type;
    SL_TRY(read_string(in, &name));
    SL_TRY(read_number(in, sizeof(uint32_t), &rank));
    SL_TRY(sl_stored_tensor_begin(in->file, name, rank, tensor, in->error));
    for (int i = 0; i < tensor->rank; i++)
        SL_TRY(read_number(in, sizeof(uint64_t), &tensor->dims[i]));
    SL_TRY(read_number(in, sizeof(uint32_t), &type));
    SL_TRY(read_number(in, sizeof(uint64_t), offset));

    char unnamed[SL_MAX_TYPE_NAME];
    (void)snprintf(unnamed, sizeof unnamed, "number %" PRIu32, (uint32_t)type);
    bool named = type < SL_COUNT(type_names) && type_names[type];
    return sl_stored_tensor_set_type(tensor, named ? type_names[type] : unnamed, in->error);
}

/* Offsets count from the end of the table, so a first pass over it finds where the tensors begin
 * and whether the file holds them all. */
static sluice_status find_data(reader in, size_t count, size_t alignment, size_t *data_start) {
    uint64_t data_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        sl_stored_tensor tensor;
        uint64_t offset;
        SL_TRY(read_tensor(&in, &tensor, &offset));
        if (offset % alignment || offset > INT64_MAX)
            return damaged(&in, "tensor %s has the impossible offset %" PRIu64, tensor.name,
                           offset);
        data_bytes = SL_MAX(data_bytes, offset + tensor.bytes);
    }
    *data_start = SL_ROUND_UP(in.at, alignment);
    /* A file without tensors may end without padding. */
    return count ? sl_file_require_size(in.file, *data_start + data_bytes, in.error) : SLUICE_OK;
}

static sluice_status read_tensors(reader *in, size_t count, size_t alignment, sl_catalog *catalog) {
    size_t data_start;
    SL_TRY(find_data(*in, count, alignment, &data_start));
    for (size_t i = 0; i < count; i++) {
        sl_stored_tensor tensor;
        uint64_t offset;
        SL_TRY(read_tensor(in, &tensor, &offset));
        if (tensor.decodable) tensor.data = in->file->data + data_start + offset;
        SL_TRY(sl_catalog_add(catalog, &tensor, in->error));
    }
    return SLUICE_OK;
}

sluice_status sl_gguf_parse(const sl_file *file, sl_catalog *catalog, sl_gguf_metadata *metadata,
                            sluice_error *error) {
    *metadata = (sl_gguf_metadata){0};
    reader in = {.file = file, .error = error};
    uint64_t tensors, keys;
    size_t alignment;
    SL_TRY(read_signature(&in));
    SL_TRY(read_count(&in, "tensors", SL_MAX_TENSORS, &tensors));
    SL_TRY(read_count(&in, "keys", SL_MAX_KEYS, &keys));
    SL_TRY(read_metadata(&in, keys, metadata));
    SL_TRY(read_alignment(&in, metadata, &alignment));
    return read_tensors(&in, tensors, alignment, catalog);
}
