#include "text/tokenizer.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/sizes.h"
#include "text/added.h"
#include "text/merger.h"
#include "text/slice.h"
#include "text/unicode.h"

enum {
    KNOWN_WORDS = 1 << 16,
    MAX_NFC_SHRINKAGE = 4 /* of the bytes outside ASCII; the worst case is 7 bytes to 2 */
};

struct sl_tokenizer {
    int32_t size;
    sl_buffer bytes; /* of every token, in order of id */
    size_t *offsets; /* into `bytes`; one more than there are tokens */
    size_t longest;  /* token, in bytes */
    bool *ends_reply;
    sl_added_tokens added;
    bool nfc;
    sl_splitter *splitter;
    sl_bpe *bpe;
    /* By hash, one more than the id of a token that its own bytes have been seen to merge into. An
     * entry is checked against the word, so threads may overwrite each other's. */
    _Atomic int32_t *known_words;
};

/* The state of one call to sl_tokenizer_encode. */
typedef struct {
    const sl_tokenizer *tokenizer;
    sl_buffer normalized;
    sl_merger merger;
    sl_tokens *tokens;
} encoder;

static sluice_status copy_bytes(sl_tokenizer *tokenizer, const sl_vocabulary *vocabulary,
                                const char *path, sluice_error *error) {
    tokenizer->offsets = calloc(vocabulary->token_count + 1, sizeof *tokenizer->offsets);
    if (!tokenizer->offsets) return sl_out_of_memory(error);
    for (size_t id = 0; id < vocabulary->token_count; id++) {
        const sl_spelled_token *token = &vocabulary->tokens[id];
        if (token->spelling.size > SL_MAX_SPELLING_BYTES)
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                           "%s: token %zu has %zu bytes; the limit is %d", path, id,
                           token->spelling.size, SL_MAX_SPELLING_BYTES);
        if (token->kind == SL_TOKEN_LEARNED)
            sl_bpe_append_bytes(&tokenizer->bytes, token->spelling);
        else if (token->kind != SL_TOKEN_UNUSED)
            sl_buffer_append(&tokenizer->bytes, token->spelling.data, token->spelling.size);
        if (token->kind != SL_TOKEN_UNUSED) tokenizer->size = (int32_t)id + 1;
        tokenizer->offsets[id + 1] = tokenizer->bytes.size;
        tokenizer->longest =
            SL_MAX(tokenizer->longest, tokenizer->bytes.size - tokenizer->offsets[id]);
    }
    return tokenizer->bytes.failed ? sl_out_of_memory(error) : SLUICE_OK;
}

/* One that is not UTF-8 is left out, since it could cut a character in two. */
static bool is_added(const sl_spelled_token *token) {
    return (token->kind == SL_TOKEN_ADDED || token->kind == SL_TOKEN_SPECIAL) &&
           token->spelling.size > 0 && sl_utf8_check(token->spelling, "", NULL) == SLUICE_OK;
}

/* Qwen does not declare <think> or <tool_call> special, so the angle brackets count too. */
static bool is_marker(const sl_spelled_token *token) {
    return token->kind == SL_TOKEN_SPECIAL || (sl_starts_with(token->spelling, sl_string_of("<")) &&
                                               sl_ends_with(token->spelling, sl_string_of(">")));
}

static sluice_status collect_added(sl_tokenizer *tokenizer, const sl_spelled_token *tokens,
                                   sluice_error *error) {
    size_t count = 0;
    for (int32_t id = 0; id < tokenizer->size; id++) count += is_added(&tokens[id]);
    sl_added_tokens *added = &tokenizer->added;
    added->tokens = calloc(count + 1, sizeof *added->tokens);
    if (!added->tokens) return sl_out_of_memory(error);
    for (int32_t id = 0; id < tokenizer->size; id++)
        if (is_added(&tokens[id]))
            added->tokens[added->count++] =
                (sl_added_token){sl_tokenizer_bytes(tokenizer, id), id, is_marker(&tokens[id])};
    sl_added_tokens_index(added);
    return SLUICE_OK;
}

static sluice_status mark_ends(sl_tokenizer *tokenizer, const sl_vocabulary *vocabulary,
                               sluice_error *error) {
    tokenizer->ends_reply = calloc(vocabulary->token_count, sizeof *tokenizer->ends_reply);
    if (!tokenizer->ends_reply) return sl_out_of_memory(error);
    for (size_t i = 0; i < vocabulary->ends.count; i++)
        tokenizer->ends_reply[vocabulary->ends.ids[i]] = true;
    /* Qwen ends replies with either of these, and a GGUF file names only one. */
    for (const char **end = (const char *[]){"<|im_end|>", "<|endoftext|>", NULL}; *end; end++) {
        int32_t id = sl_tokenizer_marker(tokenizer, *end);
        if (id >= 0) tokenizer->ends_reply[id] = true;
    }
    return SLUICE_OK;
}

static sluice_status build(sl_tokenizer *tokenizer, sl_vocabulary *vocabulary,
                           const sl_source *source, sluice_error *error) {
    SL_TRY(sl_source_format_of(source) == SL_SOURCE_GGUF
               ? sl_vocabulary_from_gguf(vocabulary, source, error)
               : sl_vocabulary_from_folder(vocabulary, source, error));
    SL_TRY(copy_bytes(tokenizer, vocabulary, sl_source_path(source), error));
    SL_TRY(collect_added(tokenizer, vocabulary->tokens, error));
    SL_TRY(mark_ends(tokenizer, vocabulary, error));
    SL_TRY(sl_bpe_open(vocabulary, sl_source_path(source), &tokenizer->bpe, error));
    tokenizer->nfc = vocabulary->nfc;
    tokenizer->known_words = calloc(KNOWN_WORDS, sizeof *tokenizer->known_words);
    if (!tokenizer->known_words) return sl_out_of_memory(error);
    return sl_splitter_open(vocabulary->rule, &tokenizer->splitter, error);
}

sluice_status sl_tokenizer_open(const sl_source *source, sl_tokenizer **out, sluice_error *error) {
    *out = NULL;
    sl_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) return sl_out_of_memory(error);
    sl_vocabulary vocabulary = {0};
    sluice_status status = build(tokenizer, &vocabulary, source, error);
    sl_vocabulary_release(&vocabulary);
    if (status == SLUICE_OK)
        *out = tokenizer;
    else
        sl_tokenizer_close(tokenizer);
    return status;
}

void sl_tokenizer_close(sl_tokenizer *tokenizer) {
    if (!tokenizer) return;
    sl_splitter_close(tokenizer->splitter);
    sl_bpe_close(tokenizer->bpe);
    free(tokenizer->known_words);
    free(tokenizer->ends_reply);
    free(tokenizer->added.tokens);
    free(tokenizer->offsets);
    sl_buffer_free(&tokenizer->bytes);
    free(tokenizer);
}

static bool spells(const sl_tokenizer *tokenizer, int32_t id, sl_string word) {
    return sl_strings_equal(sl_tokenizer_bytes(tokenizer, id), word);
}

/* Most words are one token, and need merging only the first time. */
static sluice_status encode_word(void *context, sl_string word, sluice_error *error) {
    encoder *e = context;
    _Atomic int32_t *known =
        &e->tokenizer->known_words[XXH3_64bits(word.data, word.size) % KNOWN_WORDS];
    int32_t id = atomic_load_explicit(known, memory_order_relaxed) - 1;
    if (spells(e->tokenizer, id, word)) return sl_tokens_append(e->tokens, id, error);
    size_t before = e->tokens->count;
    SL_TRY(sl_merger_encode(&e->merger, word, e->tokens, error));
    id = e->tokens->ids[before];
    if (e->tokens->count == before + 1 && spells(e->tokenizer, id, word))
        atomic_store_explicit(known, id + 1, memory_order_relaxed);
    return SLUICE_OK;
}

static sluice_status encode_plain(encoder *e, sl_string text, sluice_error *error) {
    if (e->tokenizer->nfc) {
        sl_buffer_truncate(&e->normalized, 0);
        SL_TRY(sl_append_nfc(&e->normalized, text, error));
        text = sl_string_of_buffer(&e->normalized);
    }
    return sl_splitter_run(e->tokenizer->splitter, text, encode_word, e, error);
}

static sluice_status encode(encoder *e, sl_string text, sl_markers markers, sluice_error *error) {
    for (size_t at = 0; at < text.size;) {
        const sl_added_token *added = sl_added_tokens_match(
            &e->tokenizer->added, sl_slice_from(text, at), markers == SL_MARKERS_AS_TOKENS);
        if (!added) {
            at++;
            continue;
        }
        SL_TRY(encode_plain(e, sl_slice(text, 0, at), error));
        SL_TRY(sl_tokens_append(e->tokens, added->id, error));
        text = sl_slice_from(text, at + added->spelling.size);
        at = 0;
    }
    return encode_plain(e, text, error);
}

sluice_status sl_tokenizer_encode(const sl_tokenizer *tokenizer, sl_string text, sl_markers markers,
                                  sl_tokens *tokens, sluice_error *error) {
    if (text.size > SL_MAX_TEXT_BYTES)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the text has %zu bytes; the limit is %d",
                       text.size, SL_MAX_TEXT_BYTES);
    SL_TRY(sl_utf8_check(text, "the text", error));
    size_t count = tokens->count;
    encoder e = {.tokenizer = tokenizer, .merger.bpe = tokenizer->bpe, .tokens = tokens};
    sluice_status status = encode(&e, text, markers, error);
    if (status != SLUICE_OK) tokens->count = count;
    sl_merger_release(&e.merger);
    sl_buffer_free(&e.normalized);
    return status;
}

size_t sl_tokenizer_fewest(const sl_tokenizer *tokenizer, sl_string text) {
    size_t ascii = 0;
    for (size_t i = 0; i < text.size; i++) ascii += (unsigned char)text.data[i] <= INT8_MAX;
    size_t bytes = tokenizer->nfc ? ascii + (text.size - ascii) / MAX_NFC_SHRINKAGE : text.size;
    return bytes / SL_MAX(tokenizer->longest, 1);
}

sl_string sl_tokenizer_bytes(const sl_tokenizer *tokenizer, int32_t id) {
    if (id < 0 || id >= tokenizer->size) return sl_string_of("");
    return sl_slice(sl_string_of_buffer(&tokenizer->bytes), tokenizer->offsets[id],
                    tokenizer->offsets[id + 1]);
}

int32_t sl_tokenizer_size(const sl_tokenizer *tokenizer) {
    return tokenizer->size;
}

int32_t sl_tokenizer_marker(const sl_tokenizer *tokenizer, const char *spelling) {
    const sl_added_token *added =
        sl_added_tokens_match(&tokenizer->added, sl_string_of(spelling), true);
    return added && sl_string_is(added->spelling, spelling) ? added->id : -1;
}

bool sl_tokenizer_ends_reply(const sl_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->size && tokenizer->ends_reply[id];
}
