#include "text/vocabulary.h"

#include <stdlib.h>

#include "text/slice.h"

sluice_status sl_vocabulary_allocate(sl_vocabulary *vocabulary, size_t tokens, size_t merges,
                                     const char *path, sluice_error *error) {
    if (tokens == 0) return sl_fail(error, SLUICE_ERR_FORMAT, "%s: the vocabulary is empty", path);
    if (tokens > SL_MAX_VOCABULARY || merges > SL_MAX_MERGES)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "%s: the tokenizer has %zu tokens and %zu merges; the limits are %d and %d",
                       path, tokens, merges, SL_MAX_VOCABULARY, SL_MAX_MERGES);
    vocabulary->tokens = calloc(tokens, sizeof *vocabulary->tokens);
    vocabulary->merges = calloc(merges + 1, sizeof *vocabulary->merges);
    if (!vocabulary->tokens || !vocabulary->merges) return sl_out_of_memory(error);
    vocabulary->token_count = tokens;
    vocabulary->merge_count = merges;
    return SLUICE_OK;
}

void sl_vocabulary_release(sl_vocabulary *vocabulary) {
    free(vocabulary->tokens);
    free(vocabulary->merges);
    sl_tokens_free(&vocabulary->ends);
    json_decref(vocabulary->json);
    json_decref(vocabulary->settings);
}

sl_spelled_merge sl_merge_of_line(sl_string line) {
    sl_string left = sl_before_first(line, " ");
    return (sl_spelled_merge){left, sl_slice_from(line, left.size + (left.size < line.size))};
}

sluice_status sl_vocabulary_add_end(sl_vocabulary *vocabulary, int64_t id, sluice_error *error) {
    if (id < 0 || id >= (int64_t)vocabulary->token_count)
        return SLUICE_OK; /* how files write "none" */
    return sl_tokens_append(&vocabulary->ends, (int32_t)id, error);
}
