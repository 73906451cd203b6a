/* Thinking and prose are nearly free, and are followed here. The machine follows the rest. */
#include <stdlib.h>

#include "base/sizes.h"
#include "text/grammar/masks.h"
#include "text/grammar/reply.h"
#include "text/markers.h"
#include "text/slice.h"

typedef enum {
    THINKING,
    BEFORE_PROSE, /* only blanks so far, where the reply parser takes <function= for a call */
    PROSE,
    RULED
} stage;

typedef struct {
    stage stage;
    bool may_think;
    size_t tag;           /* BEFORE_PROSE: how much of <function= has passed */
    sl_position position; /* RULED */
} place;

/* Those that can be gone back to, the present one, and one for a token that may be refused. */
enum { PLACES = SL_MAX_UNDO + 2 };

struct sl_matcher {
    const sl_lexicon *lexicon;
    sl_grammar grammar;
    sl_reply_rules rules;
    sl_machine machine;
    sl_masker masker;
    uint32_t *mask;
    size_t taken;
    place places[PLACES]; /* a ring */
};

static void start_rule(sl_matcher *m, sl_rule_id rule, place *to) {
    to->stage = RULED;
    sl_machine_start(&m->machine, rule, &to->position);
}

static void start_answer(sl_matcher *m, sl_rule_id rule, place *to) {
    to->stage = BEFORE_PROSE;
    to->tag = 0;
    if (!m->rules.is_prose) start_rule(m, rule, to);
}

static sluice_status prepare(sl_matcher *m, const sl_demands *demands, sluice_error *error) {
    const sl_lexicon *l = m->lexicon;
    SL_TRY(sl_compile_reply(l, demands, &m->grammar, &m->rules, error));
    m->mask = malloc(l->words * sizeof *m->mask);
    bool allocated = m->mask && sl_machine_init(&m->machine, &m->grammar, l->longest) &&
                     sl_masker_init(&m->masker, l, &m->machine);
    for (int i = 0; i < PLACES; i++) allocated &= sl_position_allocate(&m->places[i].position);
    if (!allocated) return sl_out_of_memory(error);
    m->places->stage = THINKING;
    m->places->may_think =
        demands->opening == SL_OPENING_UNDECIDED && l->think_start >= 0 && l->think_end >= 0;
    if (demands->opening != SL_OPENING_REASONING) start_answer(m, m->rules.answer, m->places);
    return SLUICE_OK;
}

sluice_status sl_matcher_open(const sl_lexicon *lexicon, const sl_demands *demands,
                              sl_matcher **out, sluice_error *error) {
    *out = NULL;
    if (!sl_demands_anything(demands)) return SLUICE_OK;
    sl_matcher *matcher = calloc(1, sizeof *matcher);
    if (!matcher) return sl_out_of_memory(error);
    matcher->lexicon = lexicon;
    sluice_status status = prepare(matcher, demands, error);
    if (status == SLUICE_OK)
        *out = matcher;
    else
        sl_matcher_close(matcher);
    return status;
}

void sl_matcher_close(sl_matcher *matcher) {
    if (!matcher) return;
    for (int i = 0; i < PLACES; i++) sl_position_free(&matcher->places[i].position);
    sl_masker_release(&matcher->masker);
    sl_machine_release(&matcher->machine);
    sl_grammar_release(&matcher->grammar);
    free(matcher->mask);
    free(matcher);
}

/* The parser would take a call in there for a real one. */
static bool take_thinking(sl_matcher *m, int32_t token, place *to) {
    const sl_lexicon *l = m->lexicon;
    to->stage = THINKING;
    if (token == l->think_end) start_answer(m, m->rules.answer_after_thinking, to);
    return token != l->call_start && !sl_tokenizer_ends_reply(l->tokenizer, token);
}

static bool take_before_prose(const sl_lexicon *l, const place *from, int32_t token, place *to) {
    static const char TAG[] = SL_FUNCTION_START;
    sl_string bytes = sl_tokenizer_bytes(l->tokenizer, token);
    to->stage = BEFORE_PROSE;
    to->tag = from->tag;
    for (size_t i = 0; i < bytes.size && to->stage == BEFORE_PROSE; i++) {
        if (bytes.data[i] == TAG[to->tag]) {
            if (++to->tag == sizeof TAG - 1) return false;
        } else if (to->tag > 0 || !sl_is_blank(bytes.data[i])) {
            to->stage = PROSE;
        }
    }
    return token != l->think_start;
}

static bool take_prose(sl_matcher *m, const place *from, int32_t token, place *to) {
    const sl_lexicon *l = m->lexicon;
    if (sl_tokenizer_ends_reply(l->tokenizer, token))
        start_rule(m, SL_THE_END, to);
    else if (token == l->call_start)
        start_rule(m, m->rules.calls, to);
    else if (from->stage == BEFORE_PROSE)
        return take_before_prose(l, from, token, to);
    else
        to->stage = PROSE;
    return true;
}

static bool take_ruled(sl_matcher *m, const place *from, int32_t token, place *to) {
    const sl_tokenizer *tokenizer = m->lexicon->tokenizer;
    to->stage = RULED;
    if (sl_set_has(m->lexicon->text, token))
        return sl_machine_take_text(&m->machine, &from->position,
                                    sl_tokenizer_bytes(tokenizer, token), &to->position);
    if (sl_tokenizer_ends_reply(tokenizer, token)) token = SL_ANY_END_TOKEN;
    return sl_machine_take_marker(&m->machine, &from->position, token, &to->position);
}

static bool take(sl_matcher *m, const place *from, int32_t token, place *to) {
    to->may_think = false;
    if (from->stage == THINKING || (from->may_think && token == m->lexicon->think_start))
        return take_thinking(m, token, to);
    return (from->stage == RULED ? take_ruled : take_prose)(m, from, token, to);
}

bool sl_matcher_take(sl_matcher *m, int32_t token) {
    if (token < 0 || token >= sl_tokenizer_size(m->lexicon->tokenizer) ||
        !take(m, &m->places[m->taken % PLACES], token, &m->places[(m->taken + 1) % PLACES]))
        return false;
    m->taken++;
    return true;
}

void sl_matcher_undo(sl_matcher *matcher, int count) {
    matcher->taken -= (size_t)count;
}

static void mask_thinking(const sl_lexicon *l, uint32_t *mask) {
    memcpy(mask, l->all, l->words * sizeof *mask);
    if (l->call_start >= 0) sl_set_remove(mask, l->call_start);
    for (size_t i = 0; i < l->ends.count; i++) sl_set_remove(mask, l->ends.ids[i]);
}

static void mask_before_prose(const sl_lexicon *l, const place *at, uint32_t *mask) {
    memcpy(mask, l->all, l->words * sizeof *mask);
    sl_set_remove(mask, l->think_start);
    for (size_t i = 0; i < l->with_equals_sign.count; i++) {
        int32_t token = l->with_equals_sign.ids[i];
        if (!take_before_prose(l, at, token, &(place){0})) sl_set_remove(mask, token);
    }
}

const uint32_t *sl_matcher_mask(sl_matcher *m) {
    const place *at = &m->places[m->taken % PLACES];
    if (at->stage == PROSE) return NULL;
    if (at->stage == THINKING) mask_thinking(m->lexicon, m->mask);
    if (at->stage == BEFORE_PROSE) mask_before_prose(m->lexicon, at, m->mask);
    if (at->stage == RULED) sl_masker_fill(&m->masker, &at->position, m->mask);
    if (at->may_think) sl_set_add(m->mask, m->lexicon->think_start);
    return m->mask;
}
