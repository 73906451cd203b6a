/* Qwen's byte-level BPE tokenizer. Threads may share it. */
#ifndef SL_TEXT_TOKENIZER_H
#define SL_TEXT_TOKENIZER_H

#include "text/tokens.h"
#include "weights/source.h"

/* The longest text that one call encodes: some 15 million tokens of prose. */
enum { SL_MAX_TEXT_BYTES = 64 << 20 };

/* Markers are the tokens that give a prompt its structure, such as <|im_start|> and <think>. */
typedef enum {
    SL_MARKERS_AS_TOKENS, /* a marker spelled out in the text becomes its token */
    SL_MARKERS_AS_TEXT    /* it is encoded like any other text, so no marker can result */
} sl_markers;

typedef struct sl_tokenizer sl_tokenizer;

/* Reads GGUF metadata, or a folder's tokenizer.json. Keeps no pointer into `source`. */
sluice_status sl_tokenizer_open(const sl_source *source, sl_tokenizer **out, sluice_error *error);
void sl_tokenizer_close(sl_tokenizer *tokenizer);

/* Appends the ids of `text`. Text that is not UTF-8 gives SLUICE_ERR_ARGUMENT, with the offset
 * of the first bad byte. On failure `tokens` keeps its count. */
sluice_status sl_tokenizer_encode(const sl_tokenizer *tokenizer, sl_string text, sl_markers markers,
                                  sl_tokens *tokens, sluice_error *error);

/* No more than the tokens that `text` encodes to, found from its bytes without encoding it. */
size_t sl_tokenizer_fewest(const sl_tokenizer *tokenizer, sl_string text);

/* The bytes that a token stands for, which may be part of a character; a marker's are its
 * spelling. Empty for an id that is no token. Valid until the tokenizer is closed. */
sl_string sl_tokenizer_bytes(const sl_tokenizer *tokenizer, int32_t id);

/* Ids below this are tokens. A model's further rows are padding and must never be sampled. */
int32_t sl_tokenizer_size(const sl_tokenizer *tokenizer);

/* The id of the marker with this spelling, or -1. */
int32_t sl_tokenizer_marker(const sl_tokenizer *tokenizer, const char *spelling);

/* True for <|im_end|>, <|endoftext|> and the end tokens that the model's files name. */
bool sl_tokenizer_ends_reply(const sl_tokenizer *tokenizer, int32_t id);

#endif
