/* The tables of byte-pair encoding: the token of each byte, and which tokens merge into which. */
#ifndef SL_TEXT_BPE_H
#define SL_TEXT_BPE_H

#include "text/vocabulary.h"

typedef struct sl_bpe sl_bpe;

/* `path` names the model in messages. */
sluice_status sl_bpe_open(const sl_vocabulary *vocabulary, const char *path, sl_bpe **out,
                          sluice_error *error);
void sl_bpe_close(sl_bpe *bpe);

/* Appends the bytes that a learned token's spelling stands for. */
void sl_bpe_append_bytes(sl_buffer *bytes, sl_string spelling);

/* The id of a single byte, or -1 when the vocabulary lacks it. */
int32_t sl_bpe_byte(const sl_bpe *bpe, uint8_t byte);

typedef struct {
    int32_t left, right;
    int32_t merged;
    uint32_t rank; /* counts from 1; the lowest merges first */
} sl_merge;

/* NULL when the two do not merge. */
const sl_merge *sl_bpe_merge(const sl_bpe *bpe, int32_t left, int32_t right);

#endif
