#include "text/grammar/lexicon.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "text/markers.h"
#include "text/slice.h"

/* Qwen's longest have 128. What a longer one spells can be written with shorter ones. */
enum { MAX_TOKEN_BYTES = 128 };

static bool is_text(const sl_tokenizer *tokenizer, int32_t id) {
    sl_string bytes = sl_tokenizer_bytes(tokenizer, id);
    if (bytes.size == 0 || bytes.size > MAX_TOKEN_BYTES) return false;
    char spelling[MAX_TOKEN_BYTES + 1];
    memcpy(spelling, bytes.data, bytes.size);
    spelling[bytes.size] = '\0';
    return !sl_tokenizer_ends_reply(tokenizer, id) &&
           sl_tokenizer_marker(tokenizer, spelling) != id;
}

static sluice_status classify(sl_lexicon *l, sl_tokens *text, sluice_error *error) {
    for (int32_t id = 0; id < sl_tokenizer_size(l->tokenizer); id++) {
        sl_set_add(l->all, id);
        if (sl_tokenizer_ends_reply(l->tokenizer, id))
            SL_TRY(sl_tokens_append(&l->ends, id, error));
        else if (sl_contains(sl_tokenizer_bytes(l->tokenizer, id), "="))
            SL_TRY(sl_tokens_append(&l->with_equals_sign, id, error));
        if (!is_text(l->tokenizer, id)) continue;
        sl_set_add(l->text, id);
        SL_TRY(sl_tokens_append(text, id, error));
        l->longest = SL_MAX(l->longest, (int)sl_tokenizer_bytes(l->tokenizer, id).size);
    }
    if (text->count > 0) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT, "the tokenizer has nothing but markers");
}

static int compare_tokens(const void *left, const void *right, void *lexicon) {
    const sl_tokenizer *tokenizer = ((const sl_lexicon *)lexicon)->tokenizer;
    sl_string a = sl_tokenizer_bytes(tokenizer, *(const int32_t *)left);
    sl_string b = sl_tokenizer_bytes(tokenizer, *(const int32_t *)right);
    int order = memcmp(a.data, b.data, SL_MIN(a.size, b.size));
    return order ? order : (int)a.size - (int)b.size;
}

static bool spells_everything(const sl_trie *trie) {
    bool spelled[UINT8_MAX + 1] = {0};
    for (int i = 0; i < trie->nodes->child_count; i++) {
        const sl_trie_node *node = &trie->nodes[trie->nodes->children + i];
        spelled[node->byte] = sl_trie_own_end(trie, node) > node->first;
    }
    for (int byte = 0; byte <= 0xF4; byte++) {
        bool needed = byte < ' ' ? sl_is_blank((char)byte) : byte != 0xC0 && byte != 0xC1;
        if (needed && !spelled[byte]) return false;
    }
    return true;
}

static bool index_style(sl_lexicon *l, sl_text_style style, const sl_tokens *sorted) {
    uint32_t *plain = l->styles[style].plain = calloc(l->words, sizeof *plain);
    int32_t *special = calloc(sorted->count, sizeof *special);
    sl_text_rule rule = {.longest = SL_UNBOUNDED, .style = style};
    size_t count = 0;
    for (size_t i = 0; plain && special && i < sorted->count; i++) {
        sl_string bytes = sl_tokenizer_bytes(l->tokenizer, sorted->ids[i]);
        if (sl_text_is_special(style, bytes))
            special[count++] = sorted->ids[i];
        else if (sl_text_takes_all(&rule, sl_text_start(&rule), bytes))
            sl_set_add(plain, sorted->ids[i]);
    }
    bool built =
        plain && special && sl_trie_build(&l->styles[style].special, l->tokenizer, special, count);
    free(special);
    return built;
}

static bool index_lengths(sl_lexicon *l, const sl_tokens *text) {
    size_t counts = (size_t)l->longest + 1;
    l->up_to = calloc(counts * l->words, sizeof *l->up_to);
    if (!l->up_to) return false;
    for (size_t i = 0; i < text->count; i++) {
        size_t characters = sl_characters_begun(sl_tokenizer_bytes(l->tokenizer, text->ids[i]));
        sl_set_add(l->up_to + characters * l->words, text->ids[i]);
    }
    for (size_t i = l->words; i < counts * l->words; i++) l->up_to[i] |= l->up_to[i - l->words];
    return true;
}

static sluice_status build(sl_lexicon *l, sl_tokens *text, sluice_error *error) {
    l->all = calloc(l->words, sizeof *l->all);
    l->text = calloc(l->words, sizeof *l->text);
    if (!l->all || !l->text) return sl_out_of_memory(error);
    SL_TRY(classify(l, text, error));
    qsort_r(text->ids, text->count, sizeof *text->ids, compare_tokens, l);
    if (!index_lengths(l, text) || !sl_trie_build(&l->trie, l->tokenizer, text->ids, text->count))
        return sl_out_of_memory(error);
    l->spells_everything = spells_everything(&l->trie);
    for (sl_text_style style = 0; style < SL_TEXT_STYLES; style++)
        if (!index_style(l, style, text)) return sl_out_of_memory(error);
    return SLUICE_OK;
}

sluice_status sl_lexicon_open(const sl_tokenizer *tokenizer, sl_lexicon **out,
                              sluice_error *error) {
    *out = NULL;
    sl_lexicon *lexicon = malloc(sizeof *lexicon);
    if (!lexicon) return sl_out_of_memory(error);
    *lexicon =
        (sl_lexicon){.tokenizer = tokenizer,
                     .words = SL_DIVIDE_UP((size_t)sl_tokenizer_size(tokenizer), SL_MASK_WORD_BITS),
                     .think_start = sl_tokenizer_marker(tokenizer, SL_THINK_START),
                     .think_end = sl_tokenizer_marker(tokenizer, SL_THINK_END),
                     .call_start = sl_tokenizer_marker(tokenizer, SL_CALL_START),
                     .call_end = sl_tokenizer_marker(tokenizer, SL_CALL_END)};
    sl_tokens text = {0};
    sluice_status status = build(lexicon, &text, error);
    sl_tokens_free(&text);
    if (status == SLUICE_OK)
        *out = lexicon;
    else
        sl_lexicon_close(lexicon);
    return status;
}

void sl_lexicon_close(sl_lexicon *lexicon) {
    if (!lexicon) return;
    for (int style = 0; style < SL_TEXT_STYLES; style++) {
        sl_trie_release(&lexicon->styles[style].special);
        free(lexicon->styles[style].plain);
    }
    sl_trie_release(&lexicon->trie);
    sl_tokens_free(&lexicon->with_equals_sign);
    sl_tokens_free(&lexicon->ends);
    free(lexicon->up_to);
    free(lexicon->text);
    free(lexicon->all);
    free(lexicon);
}
