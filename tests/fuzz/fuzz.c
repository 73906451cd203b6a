#include "fuzz/fuzz.h"

#include <string.h>

bool succeeded(sluice_status status, const sluice_error *error) {
    if (status == SLUICE_OK) return true;
    REQUIRE(status != SLUICE_ERR_MEMORY);
    REQUIRE(error->status == status && error->message[0]);
    return false;
}

sl_string next_part(sl_string *input) {
    static const char separator[] = "\n--next--\n";
    const char *end = memmem(input->data, input->size, separator, strlen(separator));
    sl_string part = {input->data, end ? (size_t)(end - input->data) : input->size};
    size_t taken = end ? part.size + strlen(separator) : part.size;
    *input = (sl_string){input->data + taken, input->size - taken};
    return part;
}
