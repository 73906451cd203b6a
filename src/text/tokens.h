/* A growing list of token ids. A zeroed list is empty and ready. */
#ifndef SL_TEXT_TOKENS_H
#define SL_TEXT_TOKENS_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int32_t *ids;
    size_t count, capacity;
} sl_tokens;

sluice_status sl_tokens_append(sl_tokens *tokens, int32_t id, sluice_error *error);
void sl_tokens_free(sl_tokens *tokens);

#endif
