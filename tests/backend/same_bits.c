#include "backend/same_bits.h"

void assert_same_bits(const char *what, const result *got, const result *wanted, int rows) {
    for (int i = 0; i < rows; i++) {
        bool same_experts = memcmp(got[i].experts, wanted[i].experts, sizeof got->experts) == 0;
        if (memcmp((void *)got[i].logits, (void *)wanted[i].logits, sizeof got->logits) != 0 ||
            !same_experts || !isfinite(got[i].logits[0]))
            fail_msg("%s: row %d of %d differs by %.3g%s", what, i, rows,
                     logit_distance(&got[i], &wanted[i]),
                     same_experts ? "" : ", with other experts");
    }
}

void the_size_of_a_pass_changes_no_bit(void **state) {
    const fixture *f = *state;
    const int prompt = 2 * SL_PAGE_TOKENS + 1, end = prompt + 2;
    sl_model *wide = load(f, &BACKEND, CONTEXT);
    result *got = read_alone(f, f->model, 0, 2, prompt, end);
    result *wanted = read_alone(f, wide, 4, 2, prompt, end);
    sl_model_free(wide);
    assert_same_bits("passes of two pages", got, wanted, end);
    free(got);
    free(wanted);
}

/* A back end may take different kernels for short and long passes. */
void the_cuts_in_a_prompt_change_no_bit(void **state) {
    const fixture *f = *state;
    sl_model *wide = load(f, &BACKEND, CONTEXT);
    result *whole = read_alone(f, wide, 0, 1, CONTEXT, CONTEXT);
    for (int piece = SL_PAGE_TOKENS; piece < CONTEXT; piece *= 4) {
        result *pieces = new_results(f, CONTEXT);
        for (int first = 0; first < CONTEXT; first += piece) {
            sl_span span =
                span_of(f, 1, 1, SL_PROMPT, first, SL_MIN(first + piece, CONTEXT), pieces);
            step(wide, &span, 1);
        }
        char what[64];
        (void)snprintf(what, sizeof what, "pieces of %d rows against one pass", piece);
        assert_same_bits(what, pieces, whole, CONTEXT);
        free(pieces);
    }
    free(whole);
    sl_model_free(wide);
}

/* Sequences join one step after another, so steps mix prompt and generated rows. */
void neighbours_slots_and_old_contents_change_no_bit(void **state) {
    const fixture *f = *state;
    const int prompts[SLOTS] = {1, 63, 140, 5, 64, 30}, steps = 5;
    result *together[SLOTS];
    for (int i = 0; i < SLOTS; i++) together[i] = new_results(f, prompts[i] + steps);
    for (int now = 0; now < steps; now++) {
        sl_span spans[SLOTS];
        int count = 0;
        for (int i = 0; i < SLOTS && i / 3 <= now; i++) {
            int end = prompts[i] + now - i / 3;
            spans[count++] = i / 3 == now
                                 ? span_of(f, i, i, SL_PROMPT, 0, end, together[i])
                                 : span_of(f, i, i, SL_GENERATED, end - 1, end, together[i]);
        }
        step(f->model, spans, count);
    }
    for (int i = 0; i < SLOTS; i++) {
        int end = prompts[i] + steps - 1 - i / 3;
        result *alone = read_alone(f, f->model, 2, i, prompts[i], end);
        char what[64];
        (void)snprintf(what, sizeof what, "a prompt of %d and its reply, in a batch", prompts[i]);
        assert_same_bits(what, together[i], alone, end);
        free(together[i]);
        free(alone);
    }
}
