#include "server/responses/logprobs.h"

#include "server/openai/logprobs.h"

#include <string.h>

typedef struct {
    int32_t token;
    sl_logprobs logprobs;
} entry;

void sl_held_logprobs_add(sl_held_logprobs *held, int32_t token, const sl_logprobs *logprobs) {
    entry added = {token, *logprobs};
    sl_buffer_append(&held->waiting, &added, sizeof added);
}

void sl_held_logprobs_keep(sl_held_logprobs *held, size_t bytes) {
    entry *entries = (void *)held->waiting.data;
    size_t count = held->waiting.size / sizeof *entries, first = count;
    for (size_t spelled = 0; first > 0 && spelled < bytes;)
        spelled += sl_tokenizer_bytes(held->tokenizer, entries[--first].token).size;
    if (first == 0) return;
    size_t kept = (count - first) * sizeof *entries;
    memmove(entries, entries + first, kept);
    sl_buffer_truncate(&held->waiting, kept);
}

sl_buffer sl_held_logprobs_take(sl_held_logprobs *held) {
    const entry *entries = (const void *)held->waiting.data;
    sl_openai_logprobs list = {.tokenizer = held->tokenizer, .is_chat = true};
    for (size_t i = 0; i < held->waiting.size / sizeof *entries; i++)
        sl_openai_logprobs_add(&list, entries[i].token, &entries[i].logprobs);
    list.tokens.failed |= held->waiting.failed;
    sl_held_logprobs_keep(held, 0);
    return list.tokens;
}

void sl_held_logprobs_free(sl_held_logprobs *held) {
    sl_buffer_free(&held->waiting);
}
