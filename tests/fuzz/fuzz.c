#include "fuzz/fuzz.h"

#include <jansson.h>
#include <string.h>

bool succeeded(sluice_status status, const sluice_error *error) {
    if (status == SLUICE_OK) return true;
    REQUIRE(status != SLUICE_ERR_MEMORY);
    REQUIRE(error->status == status && error->message[0]);
    return false;
}

/* Jansson is the independent judge, but it refuses some JSON that is valid. */
void require_object(sl_string text) {
    json_error_t fault;
    json_t *value = json_loadb(text.data, text.size, JSON_ALLOW_NUL, &fault);
    REQUIRE(value ? json_is_object(value)
                  : json_error_code(&fault) == json_error_numeric_overflow ||
                        json_error_code(&fault) == json_error_null_byte_in_key);
    json_decref(value);
}

sl_string next_part(sl_string *input) {
    static const char separator[] = "\n--next--\n";
    const char *end = memmem(input->data, input->size, separator, strlen(separator));
    sl_string part = {input->data, end ? (size_t)(end - input->data) : input->size};
    size_t taken = end ? part.size + strlen(separator) : part.size;
    *input = (sl_string){input->data + taken, input->size - taken};
    return part;
}
