/* The tokenizer.json of a Hugging Face folder, with what the files beside it add. */
#include <stdlib.h>

#include "base/sizes.h"
#include "text/slice.h"
#include "text/vocabulary.h"

typedef struct {
    sl_vocabulary *vocabulary;
    const char *path;
    size_t ids; /* the largest id seen, plus one */
    sluice_error *error;
} reader;

static sl_string string_at(const json_t *object, const char *key) {
    return sl_string_of_json(json_object_get(object, key));
}

static bool is_set(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_is_object(value);
}

static sluice_status refuse(const reader *r, const char *part, sl_string name) {
    return sl_fail(r->error, SLUICE_ERR_UNSUPPORTED,
                   "%s/tokenizer.json: %s \"%.*s\" is not supported", r->path, part,
                   SL_QUOTED(name));
}

static sluice_status expect_type(const reader *r, const char *part, const json_t *object,
                                 const char *type) {
    sl_string found = json_is_object(object) ? string_at(object, "type") : sl_string_of("none");
    return sl_string_is(found, type) ? SLUICE_OK : refuse(r, part, found);
}

/* `options` ends with NULL. */
static sluice_status expect_unset(const reader *r, const char *part, const json_t *object,
                                  const char *const *options) {
    for (; *options; options++)
        if (is_set(json_object_get(object, *options)))
            return refuse(r, part, sl_string_of(*options));
    return SLUICE_OK;
}

static sluice_status read_normalizer(const reader *r, const json_t *normalizer) {
    r->vocabulary->nfc = is_set(normalizer);
    return r->vocabulary->nfc ? expect_type(r, "normalizer", normalizer, "NFC") : SLUICE_OK;
}

static sluice_status read_pre_tokenizer(const reader *r, const json_t *sequence) {
    static const char part[] = "pre-tokenizer", option[] = "pre-tokenizer option";
    const json_t *steps = json_object_get(sequence, "pretokenizers");
    const json_t *split = json_array_get(steps, 0), *bytes = json_array_get(steps, 1);
    SL_TRY(expect_type(r, part, sequence, "Sequence"));
    SL_TRY(expect_type(r, part, split, "Split"));
    SL_TRY(expect_type(r, part, bytes, "ByteLevel"));
    if (json_array_size(steps) > 2)
        return refuse(r, part, string_at(json_array_get(steps, 2), "type"));

    SL_TRY(expect_unset(r, option, split, (const char *[]){"invert", NULL}));
    SL_TRY(expect_unset(r, option, bytes, (const char *[]){"add_prefix_space", NULL}));
    if (!json_is_false(json_object_get(bytes, "use_regex"))) /* its default is true */
        return refuse(r, option, sl_string_of("use_regex"));
    sl_string behavior = string_at(split, "behavior");
    if (!sl_string_is(behavior, "Isolated")) return refuse(r, "split behavior", behavior);
    sl_string pattern = string_at(json_object_get(split, "pattern"), "Regex");
    if (sl_split_rule_of_pattern(pattern, &r->vocabulary->rule)) return SLUICE_OK;
    return refuse(r, "split pattern", pattern);
}

static sluice_status check_model(const reader *r, const json_t *model) {
    /* Older files give no type, and are BPE if they have merges. */
    if (json_object_get(model, "type")) SL_TRY(expect_type(r, "model", model, "BPE"));
    SL_TRY(
        expect_unset(r, "BPE option", model,
                     (const char *[]){"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                      "byte_fallback", "ignore_merges", NULL}));
    if (json_is_object(json_object_get(model, "vocab")) &&
        json_is_array(json_object_get(model, "merges")))
        return SLUICE_OK;
    return sl_fail(r->error, SLUICE_ERR_FORMAT, "%s/tokenizer.json: has no vocab or no merges",
                   r->path);
}

static int64_t id_of(const json_t *value) {
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static int64_t id_of_key(const char *key) {
    char *end;
    int64_t id = strtoll(key, &end, 10);
    return *key && !*end ? id : -1;
}

/* Before the list of tokens is allocated, this only finds out how long it must be. */
static sluice_status put_token(reader *r, int64_t id, sl_spelled_token token) {
    if (id < 0 || id >= SL_MAX_VOCABULARY)
        return sl_fail(r->error, SLUICE_ERR_FORMAT, "%s: token \"%.*s\" has no id between 0 and %d",
                       r->path, SL_QUOTED(token.spelling), SL_MAX_VOCABULARY - 1);
    r->ids = SL_MAX(r->ids, (size_t)id + 1);
    if (!r->vocabulary->tokens) return SLUICE_OK;
    sl_spelled_token *slot = &r->vocabulary->tokens[id];
    if (slot->kind != SL_TOKEN_UNUSED && !sl_strings_equal(slot->spelling, token.spelling))
        return sl_fail(r->error, SLUICE_ERR_FORMAT,
                       "%s: tokens \"%.*s\" and \"%.*s\" both have the id %d", r->path,
                       SL_QUOTED(slot->spelling), SL_QUOTED(token.spelling), (int)id);
    *slot = token;
    return SLUICE_OK;
}

static sluice_status put_added_token(reader *r, int64_t id, const json_t *token) {
    SL_TRY(expect_unset(r, "added-token option", token,
                        (const char *[]){"lstrip", "rstrip", "single_word", NULL}));
    bool special = json_is_true(json_object_get(token, "special"));
    return put_token(r, id,
                     (sl_spelled_token){string_at(token, "content"),
                                        special ? SL_TOKEN_SPECIAL : SL_TOKEN_ADDED});
}

static sluice_status put_tokens(reader *r, const json_t *model) {
    const char *key;
    size_t i;
    json_t *value, *learned = json_object_get(model, "vocab");
    json_object_foreach(learned, key, value) {
        SL_TRY(put_token(r, id_of(value), (sl_spelled_token){sl_string_of(key), SL_TOKEN_LEARNED}));
    }
    json_t *added = json_object_get(r->vocabulary->json, "added_tokens");
    json_array_foreach(added, i, value) {
        SL_TRY(put_added_token(r, id_of(json_object_get(value, "id")), value));
    }
    /* tokenizer_config.json may list tokens that tokenizer.json lacks. */
    added = json_object_get(r->vocabulary->settings, "added_tokens_decoder");
    json_object_foreach(added, key, value) {
        SL_TRY(put_added_token(r, id_of_key(key), value));
    }
    return SLUICE_OK;
}

/* A merge is written "left right", or in newer files ["left", "right"]. */
static sl_spelled_merge merge_of(const json_t *merge) {
    if (json_array_size(merge) != 2) return sl_merge_of_line(sl_string_of_json(merge));
    return (sl_spelled_merge){sl_string_of_json(json_array_get(merge, 0)),
                              sl_string_of_json(json_array_get(merge, 1))};
}

static sluice_status read_model(reader *r, const json_t *model) {
    SL_TRY(check_model(r, model));
    SL_TRY(put_tokens(r, model));
    const json_t *merges = json_object_get(model, "merges");
    SL_TRY(
        sl_vocabulary_allocate(r->vocabulary, r->ids, json_array_size(merges), r->path, r->error));
    for (size_t i = 0; i < r->vocabulary->merge_count; i++)
        r->vocabulary->merges[i] = merge_of(json_array_get(merges, i));
    return put_tokens(r, model);
}

/* tokenizer_config.json spells its end token, alone or inside an object. */
static sluice_status read_spelled_end(sl_vocabulary *vocabulary, sluice_error *error) {
    const json_t *end = json_object_get(vocabulary->settings, "eos_token");
    sl_string spelling = json_is_object(end) ? string_at(end, "content") : sl_string_of_json(end);
    for (size_t id = 0; spelling.size > 0 && id < vocabulary->token_count; id++)
        if (sl_strings_equal(vocabulary->tokens[id].spelling, spelling))
            return sl_vocabulary_add_end(vocabulary, (int64_t)id, error);
    return SLUICE_OK;
}

/* generation_config.json numbers one end token or a list of them. */
static sluice_status read_numbered_ends(sl_vocabulary *vocabulary, const sl_source *source,
                                        sluice_error *error) {
    json_t *generation;
    SL_TRY(sl_source_json(source, "generation_config.json", &generation, error));
    const json_t *ends = json_object_get(generation, "eos_token_id");
    sluice_status status = sl_vocabulary_add_end(vocabulary, id_of(ends), error);
    for (size_t i = 0; status == SLUICE_OK && i < json_array_size(ends); i++)
        status = sl_vocabulary_add_end(vocabulary, id_of(json_array_get(ends, i)), error);
    json_decref(generation);
    return status;
}

sluice_status sl_vocabulary_from_folder(sl_vocabulary *vocabulary, const sl_source *source,
                                        sluice_error *error) {
    reader r = {.vocabulary = vocabulary, .path = sl_source_path(source), .error = error};
    SL_TRY(sl_source_json(source, "tokenizer.json", &vocabulary->json, error));
    if (!vocabulary->json)
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: has no tokenizer.json", r.path);
    SL_TRY(sl_source_json(source, "tokenizer_config.json", &vocabulary->settings, error));
    SL_TRY(read_model(&r, json_object_get(vocabulary->json, "model")));
    SL_TRY(read_normalizer(&r, json_object_get(vocabulary->json, "normalizer")));
    SL_TRY(read_pre_tokenizer(&r, json_object_get(vocabulary->json, "pre_tokenizer")));
    SL_TRY(read_spelled_end(vocabulary, error));
    return read_numbered_ends(vocabulary, source, error);
}
