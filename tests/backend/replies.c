#include "backend/replies.h"

#define PENALTIES .presence_penalty = -4, .frequency_penalty = 1.5f, .repetition_penalty = 1.2f

const sl_sampling GREEDY = {.top_p = 1, PENALTIES};
const sl_sampling SEEDED = {.temperature = 0.8f, .top_k = 40, .top_p = 0.95f, PENALTIES, .seed = 7};

static void begin_reply(const fixture *f, int slot, const reply *r) {
    assert_int_equal(sl_model_begin_reply(f->model, slot, r->tokens, r->prompt, NULL), SLUICE_OK);
}

static sl_span span_in(const fixture *f, int slot, const reply *r, int first, int count,
                       result *results) {
    sl_span span =
        span_of(f, slot, 0, first ? SL_GENERATED : SL_PROMPT, first, first + count, results);
    span.tokens = r->tokens + first;
    span.sampling = r->sampling;
    return span;
}

reply *plain_reply(const fixture *f, int text, int prompt, int end, const sl_sampling *sampling) {
    reply *r = must_allocate(1, sizeof *r);
    r->sampling = sampling, r->prompt = prompt, r->end = end;
    memcpy(r->tokens, f->tokens[text], (size_t)prompt * sizeof *r->tokens);
    clear_results(f, r->results, end);
    begin_reply(f, 0, r);
    for (int first = 0, next = prompt; next <= end; first = next++) {
        sl_span span = span_in(f, 0, r, first, next - first, r->results);
        step(f->model, &span, 1);
        r->tokens[next] = span.sampled;
    }
    return r;
}

follower *new_follower(const fixture *f, const reply *wanted, int slot) {
    follower *s = must_allocate(1, sizeof *s);
    s->f = f, s->wanted = wanted, s->slot = slot;
    begin_reply(f, slot, wanted);
    return s;
}

sl_span next_span(follower *s, int drafts, int right) {
    const reply *wanted = s->wanted;
    int count = s->position ? 1 + drafts : wanted->prompt;
    assert_true(s->position + count <= wanted->end);
    clear_results(s->f, s->results + s->position, count);
    sl_span span = span_in(s->f, s->slot, wanted, s->position, count, s->results);
    s->right = s->position ? right : 0;
    if (!s->position) return span;
    span.tokens = memcpy(s->tokens, span.tokens, (size_t)count * sizeof *s->tokens);
    if (right < drafts)
        s->tokens[1 + right] = (s->tokens[1 + right] + 1) % s->f->weights.shape.tokens;
    return span;
}

void check_span(follower *s, const sl_span *span) {
    int first = s->position, kept = first ? 1 + s->right : span->count;
    char what[80];
    (void)snprintf(what, sizeof what, "%d tokens at position %d, of which %d are right",
                   span->count, first, kept);
    if (span->accepted != s->right || span->sampled != s->wanted->tokens[first + kept])
        fail_msg("%s: %d drafts were accepted, and token %d was drawn for %d", what, span->accepted,
                 span->sampled, s->wanted->tokens[first + kept]);
    assert_same_bits(what, s->results + first, s->wanted->results + first, kept);
    for (int i = first + kept; i < first + span->count; i++)
        if (!isnan(s->results[i].logits[0]) || s->results[i].experts[0][0] != -1)
            fail_msg("%s: a sink heard of position %d", what, i);
    s->position += kept;
}

void follow(follower *s, int drafts, int right) {
    sl_span span = next_span(s, drafts, right);
    step(s->f->model, &span, 1);
    check_span(s, &span);
}

void take_back(follower *s, int position, int count) {
    sl_model_keep(s->f->model, count);
    s->position = position + count;
}
