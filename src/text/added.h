/* Finds added tokens in text. */
#ifndef SL_TEXT_ADDED_H
#define SL_TEXT_ADDED_H

#include "weights/metadata.h"

typedef struct {
    sl_string spelling; /* not empty */
    int32_t id;
    bool is_marker; /* otherwise an ordinary word, such as fine-tunes add */
} sl_added_token;

typedef struct {
    sl_added_token *tokens;
    size_t count;
    bool starts_with[UINT8_MAX + 1];
} sl_added_tokens;

/* Call once, when `tokens` and `count` are set. */
void sl_added_tokens_index(sl_added_tokens *added);

/* The longest added token that `text` starts with, or NULL. */
const sl_added_token *sl_added_tokens_match(const sl_added_tokens *added, sl_string text,
                                            bool with_markers);

#endif
