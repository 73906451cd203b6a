/* The tokenizer.ggml.* keys of a GGUF file. */
#include "base/sizes.h"
#include "text/slice.h"
#include "text/vocabulary.h"

enum { GGUF_TOKEN_CONTROL = 3, GGUF_TOKEN_USER_DEFINED = 4, GGUF_TOKEN_UNUSED = 5 };

static sluice_status fail_at_key(const sl_source *source, const char *key, const char *kind,
                                 sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_FORMAT, "%s: %s is missing or is not %s",
                   sl_source_path(source), key, kind);
}

static sluice_status read_string(const sl_source *source, const char *key, sl_string *string,
                                 sluice_error *error) {
    if (sl_value_string(sl_source_value(source, key), string)) return SLUICE_OK;
    return fail_at_key(source, key, "a string", error);
}

static sluice_status read_strings(const sl_source *source, const char *key, sl_value *array,
                                  sluice_error *error) {
    *array = sl_source_value(source, key);
    if (array->data && array->type == SL_VALUE_ARRAY && array->item_type == SL_VALUE_STRING)
        return SLUICE_OK;
    return fail_at_key(source, key, "a list of strings", error);
}

static sluice_status read_rule(sl_vocabulary *vocabulary, const sl_source *source,
                               sluice_error *error) {
    sl_string model, pre;
    SL_TRY(read_string(source, "tokenizer.ggml.model", &model, error));
    if (!sl_string_is(model, "gpt2"))
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "%s: tokenizer model \"%.*s\" is not supported (only gpt2 is)",
                       sl_source_path(source), SL_QUOTED(model));
    SL_TRY(read_string(source, "tokenizer.ggml.pre", &pre, error));
    if (!sl_string_is(pre, "qwen35") && !sl_string_is(pre, "qwen2"))
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "%s: pre-tokenizer \"%.*s\" is not supported (only qwen35 and qwen2 are)",
                       sl_source_path(source), SL_QUOTED(pre));
    vocabulary->rule = sl_string_is(pre, "qwen35") ? SL_SPLIT_QWEN35 : SL_SPLIT_QWEN2;
    vocabulary->nfc = true; /* GGUF has no key for it, and both of the originals apply it */
    return SLUICE_OK;
}

static sl_token_kind kind_of(int64_t type) {
    switch (type) {
    case GGUF_TOKEN_CONTROL:
        return SL_TOKEN_SPECIAL;
    case GGUF_TOKEN_USER_DEFINED:
        return SL_TOKEN_ADDED;
    case GGUF_TOKEN_UNUSED:
        return SL_TOKEN_UNUSED;
    default:
        return SL_TOKEN_LEARNED;
    }
}

static sluice_status read_tokens(sl_vocabulary *vocabulary, const sl_source *source,
                                 sl_value spellings, sluice_error *error) {
    static const char key[] = "tokenizer.ggml.token_type";
    sl_value types = sl_source_value(source, key), item;
    for (sl_spelled_token *token = vocabulary->tokens; sl_value_next(&spellings, &item); token++) {
        sl_value_string(item, &token->spelling);
        int64_t type;
        if (!sl_value_next(&types, &item) || !sl_value_integer(item, &type))
            return fail_at_key(source, key, "one integer per token", error);
        token->kind = kind_of(type);
    }
    return SLUICE_OK;
}

/* Ollama's converter fills the list with added tokens [PAD0], [PAD1] and so on. */
static void mark_padding(sl_vocabulary *vocabulary) {
    for (size_t id = vocabulary->token_count; id-- > 0;) {
        sl_spelled_token *token = &vocabulary->tokens[id];
        if (token->kind != SL_TOKEN_ADDED || !sl_starts_with(token->spelling, sl_string_of("[PAD")))
            return;
        token->kind = SL_TOKEN_UNUSED;
    }
}

static void read_merges(sl_vocabulary *vocabulary, sl_value lines) {
    sl_spelled_merge *merge = vocabulary->merges;
    sl_string line;
    for (sl_value item; sl_value_next(&lines, &item) && sl_value_string(item, &line);)
        *merge++ = sl_merge_of_line(line);
}

static sluice_status read_ends(sl_vocabulary *vocabulary, const sl_source *source,
                               sluice_error *error) {
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id",
                                       "tokenizer.ggml.eot_token_id"};
    int64_t id;
    for (size_t i = 0; i < SL_COUNT(keys); i++)
        if (sl_value_integer(sl_source_value(source, keys[i]), &id))
            SL_TRY(sl_vocabulary_add_end(vocabulary, id, error));
    sl_value list = sl_source_value(source, "tokenizer.ggml.eos_token_ids"); /* Ollama's */
    for (sl_value item; sl_value_next(&list, &item) && sl_value_integer(item, &id);)
        SL_TRY(sl_vocabulary_add_end(vocabulary, id, error));
    return SLUICE_OK;
}

sluice_status sl_vocabulary_from_gguf(sl_vocabulary *vocabulary, const sl_source *source,
                                      sluice_error *error) {
    sl_value tokens, merges;
    SL_TRY(read_rule(vocabulary, source, error));
    SL_TRY(read_strings(source, "tokenizer.ggml.tokens", &tokens, error));
    SL_TRY(read_strings(source, "tokenizer.ggml.merges", &merges, error));
    SL_TRY(sl_vocabulary_allocate(vocabulary, tokens.count, merges.count, sl_source_path(source),
                                  error));
    SL_TRY(read_tokens(vocabulary, source, tokens, error));
    mark_padding(vocabulary);
    read_merges(vocabulary, merges);
    return read_ends(vocabulary, source, error);
}
