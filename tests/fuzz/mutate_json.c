/* Changing bytes mostly breaks JSON's syntax, and so tests Jansson. Half of all mutations instead
 * change one value of some JSON in the input, and leave it well formed. */
#include "fuzz/fuzz.h"

#include <jansson.h>
#include <string.h>

enum { MAX_TEXT = 512, DESCENT_ODDS = 5 };

static const char ODD_VALUES[] =
    "[null, true, false, 0, 1, -1, 2, 21, 65536, 2147483647, 2147483648, -2147483649,"
    " 9223372036854775807, -9223372036854775808, 0.5, -0.0, 1e-320, 1e39, 1e308, \"\", "
    "\"a\\u0000\","
    " \"<|im_start|>\", \"</think>\", \"\\u6c34\", \"#\", [], [[]], [null], [\"\"], {}, {\"\": "
    "{}}]";

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* A member or an item. `value` is NULL when its container is empty. */
typedef struct {
    json_t *container, *value;
    const char *key;
    size_t index;
} place;

static size_t below(size_t limit, unsigned *seed) {
    return limit ? (size_t)rand_r(seed) % limit : 0;
}

static size_t size_of(const json_t *json) {
    return json_array_size(json) + json_object_size(json);
}

static place pick(json_t *container, unsigned *seed) {
    place at = {container, .index = below(size_of(container), seed)};
    void *member = json_object_iter(container);
    for (size_t i = 0; member && i < at.index; i++)
        member = json_object_iter_next(container, member);
    at.key = json_object_iter_key(member);
    at.value = member ? json_object_iter_value(member) : json_array_get(container, at.index);
    return size_of(at.value) && below(DESCENT_ODDS, seed) ? pick(at.value, seed) : at;
}

/* libFuzzer's own mutation, which knows the strings that the code compares with. */
static json_t *mutated_text(const char *text) {
    char bytes[MAX_TEXT];
    size_t size = strnlen(text, sizeof bytes);
    memcpy(bytes, text, size);
    return json_stringn(bytes, LLVMFuzzerMutate((uint8_t *)bytes, size, sizeof bytes));
}

/* Takes over `value`. Jansson passes over NULL. */
static void put(place at, json_t *value) {
    if (at.key)
        json_object_set_new(at.container, at.key, value);
    else
        json_array_set_new(at.container, at.index, value);
}

static void change(json_t *root, unsigned *seed) {
    enum { ODD, OTHER, TEXT, ADD, REMOVE, CHANGES };
    static json_t *odd_values;
    if (!odd_values) odd_values = json_loads(ODD_VALUES, JSON_ALLOW_NUL, NULL);
    place at = pick(root, seed), other = pick(root, seed);
    if (!at.value) return;
    size_t kind = below(CHANGES, seed);
    if (kind == ODD) put(at, json_deep_copy(pick(odd_values, seed).value));
    if (kind == OTHER) put(at, json_deep_copy(other.value));
    if (kind == TEXT && json_is_string(at.value))
        put(at, mutated_text(json_string_value(at.value)));
    if (kind == ADD && !at.key)
        json_array_insert_new(at.container, at.index, json_deep_copy(other.value));
    if (kind == ADD && at.key) {
        json_t *key = mutated_text(other.key ? other.key : "");
        json_object_set_new(at.container, json_string_value(key), json_deep_copy(other.value));
        json_decref(key);
    }
    if (kind == REMOVE && at.key) json_object_del(at.container, at.key);
    if (kind == REMOVE && !at.key) json_array_remove(at.container, at.index);
}

static sl_string some_part(sl_string input, unsigned *seed) {
    sl_string chosen = input;
    for (size_t seen = 1; input.size; seen++) {
        sl_string part = next_part(&input);
        if (below(seen, seed) == 0) chosen = part;
    }
    return chosen;
}

/* The new size, or 0 if the part that it tried has no JSON or would grow too large. */
static size_t mutate_json(char *data, size_t size, size_t max_size, unsigned *seed) {
    sl_string part = some_part((sl_string){data, size}, seed);
    size_t start = (size_t)(part.data - data), end = start + part.size;
    while (start < end && data[start] != '{' && data[start] != '[') start++;
    json_error_t read;
    json_t *root =
        json_loadb(data + start, end - start, JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, &read);
    if (!root) return 0;
    end = start + (size_t)read.position;
    change(root, seed);
    size_t length = json_dumpb(root, NULL, 0, JSON_COMPACT), total = start + length + size - end;
    bool fits = length && total <= max_size;
    if (fits) {
        memmove(data + start + length, data + end, size - end);
        json_dumpb(root, data + start, length, JSON_COMPACT);
    }
    json_decref(root);
    return fits ? total : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    size_t changed = below(2, &seed) ? mutate_json((char *)data, size, max_size, &seed) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, size, max_size);
}
