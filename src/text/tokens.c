#include "text/tokens.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

sluice_status sl_tokens_append(sl_tokens *tokens, int32_t id, sluice_error *error) {
    if (tokens->count == tokens->capacity) {
        size_t capacity = tokens->capacity ? 2 * tokens->capacity : FIRST_CAPACITY;
        int32_t *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
        if (!ids) return sl_out_of_memory(error);
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return SLUICE_OK;
}

void sl_tokens_free(sl_tokens *tokens) {
    free(tokens->ids);
    *tokens = (sl_tokens){0};
}
