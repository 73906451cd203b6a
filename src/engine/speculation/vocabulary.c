#include "engine/speculation/vocabulary.h"

#include "base/sizes.h"

enum {
    SMALL_VOCABULARY = 32768, /* its head is cheap, and its text uses all of it */
    RECENT_TOKENS = 1024,
    ENOUGH_TOKENS = 100,
    TOKENS_PER_MISS = 100
};

static int part_size(sl_vocabulary vocabulary) {
    return SL_DIVIDE_UP(vocabulary.tokens, SL_VOCABULARY_PARTS);
}

static void tally(sl_vocabulary vocabulary, sl_token_usage *usage, int32_t token, int change) {
    if (token < vocabulary.ordinary) usage->in_part[token / part_size(vocabulary)] += change;
}

static void slide(sl_vocabulary vocabulary, sl_token_usage *usage, const int32_t *tokens,
                  int count) {
    int first = SL_MAX(count - RECENT_TOKENS, 0);
    if (usage->end < first) *usage = (sl_token_usage){.first = first, .end = first};
    while (usage->end < count) tally(vocabulary, usage, tokens[usage->end++], 1);
    while (usage->first < first) tally(vocabulary, usage, tokens[usage->first++], -1);
}

int sl_vocabulary_needed(sl_vocabulary vocabulary, sl_token_usage *usage, const int32_t *tokens,
                         int count) {
    if (vocabulary.tokens <= SMALL_VOCABULARY) return vocabulary.tokens;
    slide(vocabulary, usage, tokens, count);
    int total = 0, parts = SL_VOCABULARY_PARTS;
    for (int part = 0; part < SL_VOCABULARY_PARTS; part++) total += usage->in_part[part];
    if (total < ENOUGH_TOKENS) return vocabulary.tokens;
    for (int spare = total / TOKENS_PER_MISS; usage->in_part[parts - 1] <= spare; parts--)
        spare -= usage->in_part[parts - 1];
    return SL_MIN(parts * part_size(vocabulary), vocabulary.tokens);
}
