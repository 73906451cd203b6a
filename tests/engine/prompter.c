#include "engine/prompter.h"

#include "engine/speculation/speculator.h"
#include "support/check.h"

enum { MOST_TEXTS = 16, LONGEST_TEXT = 1024, NONSENSE = 299 };

typedef struct {
    int32_t tokens[LONGEST_TEXT];
    int count;
} text;

static text texts[MOST_TEXTS];
static int text_count, mistake_period;

static int32_t token_at(const sl_draft_subject *subject, int position) {
    if (mistake_period && position % mistake_period == 0) return NONSENSE;
    for (const text *known = texts; known < texts + text_count; known++)
        if (position < known->count &&
            !memcmp(known->tokens, subject->tokens, subject->count * sizeof(int32_t)))
            return known->tokens[position];
    return NONSENSE;
}

static void offer(const sl_drafter *drafter, sl_draft *draft) {
    (void)drafter;
    draft->count = draft->subject->room;
}

static sluice_status fill(const sl_drafter *drafter, sl_draft *drafts, int count,
                          sluice_error *error) {
    (void)drafter, (void)error;
    for (sl_draft *draft = drafts; draft < drafts + count; draft++)
        for (int i = 0; i < draft->count; i++)
            draft->tokens[i] = token_at(draft->subject, draft->subject->count + i);
    return SLUICE_OK;
}

void use_prompter(sluice_engine *engine, int wrong_every) {
    sl_drafter *drafters = engine->speculator->drafters;
    drafters[SL_NETWORK] = (sl_drafter){SL_BY_MTP, .offer = offer, .draft = fill};
    drafters[SL_LOOKUP] = (sl_drafter){0};
    text_count = 0;
    mistake_period = wrong_every;
}

void tell_prompter(const int32_t *prompt, int prompt_count, const int32_t *reply, int reply_count) {
    assert_true(text_count < MOST_TEXTS && prompt_count + reply_count <= LONGEST_TEXT);
    text *known = &texts[text_count++];
    memcpy(known->tokens, prompt, prompt_count * sizeof *prompt);
    memcpy(known->tokens + prompt_count, reply, reply_count * sizeof *reply);
    known->count = prompt_count + reply_count;
}
