/* A tokenizer as a model's files describe it, whichever their format. */
#ifndef SL_TEXT_VOCABULARY_H
#define SL_TEXT_VOCABULARY_H

#include "text/splitter.h"
#include "text/tokens.h"
#include "weights/source.h"

/* Qwen3.5 has a quarter of a million tokens and as many merges; its longest has 128 bytes. */
enum { SL_MAX_VOCABULARY = 1 << 22, SL_MAX_MERGES = 1 << 23, SL_MAX_SPELLING_BYTES = 4096 };

typedef enum {
    SL_TOKEN_UNUSED,  /* padding */
    SL_TOKEN_LEARNED, /* spelled in GPT-2's alphabet, with one printable character per byte */
    SL_TOKEN_ADDED,   /* spelled as itself, and cut out of the text before anything else */
    SL_TOKEN_SPECIAL  /* added, and declared to be a control token */
} sl_token_kind;

typedef struct {
    sl_string spelling;
    sl_token_kind kind;
} sl_spelled_token;

typedef struct {
    sl_string left, right;
} sl_spelled_merge;

typedef struct {
    sl_spelled_token *tokens; /* by id */
    size_t token_count;
    sl_spelled_merge *merges; /* the earlier wins */
    size_t merge_count;
    sl_tokens ends; /* the end tokens that the files name */
    sl_split_rule rule;
    bool nfc;
    json_t *json, *settings; /* the spellings point into these, or into the source */
} sl_vocabulary;

/* Each fills a zeroed vocabulary, which needs releasing whether or not it succeeds. */
sluice_status sl_vocabulary_from_gguf(sl_vocabulary *vocabulary, const sl_source *source,
                                      sluice_error *error);
sluice_status sl_vocabulary_from_folder(sl_vocabulary *vocabulary, const sl_source *source,
                                        sluice_error *error);
void sl_vocabulary_release(sl_vocabulary *vocabulary);

/* For the two readers. `path` names the model in messages. */
sluice_status sl_vocabulary_allocate(sl_vocabulary *vocabulary, size_t tokens, size_t merges,
                                     const char *path, sluice_error *error);
/* Cuts "left right" in two. Without a space the right half is empty, which no token is. */
sl_spelled_merge sl_merge_of_line(sl_string line);
sluice_status sl_vocabulary_add_end(sl_vocabulary *vocabulary, int64_t id, sluice_error *error);

#endif
