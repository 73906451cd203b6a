#include "cli/rounds.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "cli/interrupt.h"
#include "cli/load.h"
#include "cli/output.h"

#include <stdlib.h>
#include <string.h>

/* The engine narrows the draft head to the eighths of the vocabulary that recent tokens need. */
static const int HEAD_EIGHTHS[] = {8, 3};

/* A reply that goes on in rounds. It uses the sequence's slot and pages, and keeps its own place.
 */
typedef struct {
    const sl_workload *work;
    sl_sampling sampling;
    int position;
    int32_t tokens[1 + SL_MAX_DRAFTS]; /* the newest, and its drafts */
} reply;

typedef struct {
    double whole, drafting;
} round_seconds;

/* Reads the prompt, and takes pages for all of the text. */
static sluice_status begin(reply *self, const sl_round_case *test, sluice_error *error) {
    const sl_workload *work = self->work;
    sluice_sequence *sequence = work->sequence;
    int prompt = self->position = sl_tokens_before_decode(test->depth);
    self->tokens[0] = work->text[prompt];
    sl_sequence_clear(sequence);
    SL_TRY(sl_sampling_from(&work->sampling, &self->sampling, error));
    SL_TRY(sl_feed_tokens(sequence, work->text, prompt, (sl_span){.kind = SL_PROMPT}, error));
    SL_TRY(sl_sequence_append(sequence, work->text + prompt, work->length - (size_t)prompt, error));
    return sl_model_begin_reply(sequence->engine->model, sequence->slot, work->text, prompt, error);
}

static sluice_status draft(reply *self, const sl_round_case *test, sluice_error *error) {
    const sluice_sequence *sequence = self->work->sequence;
    if (!test->head_tokens) {
        memcpy(self->tokens + 1, self->work->text + self->position + 1,
               (size_t)test->drafts * sizeof *self->tokens);
        return SLUICE_OK;
    }
    sl_draft_request request = {.slot = sequence->slot,
                                .position = self->position,
                                .token = self->tokens[0],
                                .pages = sequence->pages.ids,
                                .sampling = &self->sampling,
                                .count = test->drafts,
                                .drafts = self->tokens + 1};
    SL_TRY(sl_model_draft(sequence->engine->model, &request, 1, test->head_tokens, error));
    if (request.count == test->drafts) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_NUMERIC,
                   "the drafter's logits at position %d are not finite; its weights may be damaged",
                   self->position);
}

static sluice_status verify(reply *self, const sl_round_case *test, sluice_error *error) {
    const sluice_sequence *sequence = self->work->sequence;
    sl_span span = {.slot = sequence->slot,
                    .position = self->position,
                    .tokens = self->tokens,
                    .count = 1 + test->drafts,
                    .kind = SL_GENERATED,
                    .pages = sequence->pages.ids,
                    .sampling = &self->sampling};
    SL_TRY(sl_model_step(sequence->engine->model, &span, 1, error));
    self->position += 1 + span.accepted;
    self->tokens[0] = span.sampled;
    if (span.sampled != SL_NO_TOKEN) return SLUICE_OK;
    return sl_not_finite(&sequence->engine->checkpoint, (size_t)self->position - 1, error);
}

static sluice_status run_round(reply *self, const sl_round_case *test, round_seconds *sum,
                               sluice_error *error) {
    SL_TRY(sl_check_interrupt(error));
    double start = sl_now();
    SL_TRY(draft(self, test, error));
    if (test->head_tokens) sum->drafting += sl_now() - start;
    SL_TRY(verify(self, test, error));
    sum->whole += sl_now() - start;
    return SLUICE_OK;
}

/* The device settles a round when the next begins. So the first is not timed, and each of the
 * others pays for one. */
static sluice_status time_once(const sl_workload *work, const sl_round_case *test, int tokens,
                               round_seconds *mean, sluice_error *error) {
    reply self = {.work = work};
    SL_TRY(begin(&self, test, error));
    SL_TRY(run_round(&self, test, &(round_seconds){0}, error));
    round_seconds sum = {0};
    int rounds = 0;
    for (int end = self.position + tokens; self.position < end; rounds++)
        SL_TRY(run_round(&self, test, &sum, error));
    *mean = (round_seconds){sum.whole / rounds, sum.drafting / rounds};
    return SLUICE_OK;
}

static sluice_status time_case(const sl_workload *work, const sl_round_settings *settings,
                               sl_round_case *test, sluice_error *error) {
    double whole[SL_MAX_REPEATS], drafting[SL_MAX_REPEATS];
    size_t count = (size_t)settings->repeats;
    round_seconds mean;
    SL_TRY(time_once(work, test, SL_MIN(settings->tokens, SL_WARM_UP_TOKENS), &mean, error));
    for (size_t i = 0; i < count; i++) {
        SL_TRY(time_once(work, test, settings->tokens, &mean, error));
        whole[i] = mean.whole;
        drafting[i] = mean.drafting;
    }
    test->seconds = sl_figures_of(whole, count);
    test->drafting_seconds = sl_figures_of(drafting, count).median;
    return SLUICE_OK;
}

static void add_cases(sl_rounds *rounds, int depth, int drafts, int vocabulary) {
    sl_round_case test = {.depth = depth, .drafts = drafts};
    if (rounds->source == SL_BY_LOOKUP) {
        rounds->cases[rounds->count++] = test;
        return;
    }
    for (size_t i = 0; i < SL_COUNT(HEAD_EIGHTHS); i++) {
        test.head_tokens = SL_DIVIDE_UP(vocabulary * HEAD_EIGHTHS[i], 8);
        rounds->cases[rounds->count++] = test;
    }
}

static sluice_status list_cases(const sluice_engine *engine, const sl_round_settings *settings,
                                sl_rounds *rounds, sluice_error *error) {
    const sl_counts *depths = settings->depths, *lengths = settings->lengths;
    rounds->source = SL_BY_LOOKUP;
    if (engine->drafting.uses[SL_BY_MTP]) rounds->source = SL_BY_MTP;
    if (engine->drafting.uses[SL_BY_DFLASH]) rounds->source = SL_BY_DFLASH;
    int longest = sl_largest_count(lengths), most = sl_model_most_drafts(engine->model);
    if (rounds->source != SL_BY_LOOKUP && longest > most)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--draft %d is more than this drafter's %d",
                       longest, most);

    rounds->cases =
        calloc(depths->count * lengths->count * SL_COUNT(HEAD_EIGHTHS), sizeof *rounds->cases);
    if (!rounds->cases) return sl_out_of_memory(error);
    for (size_t d = 0; d < depths->count; d++)
        for (size_t n = 0; n < lengths->count; n++)
            if (lengths->items[n])
                add_cases(rounds, depths->items[d], lengths->items[n],
                          engine->checkpoint.weights.shape.tokens);
    return SLUICE_OK;
}

sluice_status sl_time_rounds(sluice_engine *engine, const sl_common *common,
                             const sl_round_settings *settings, sl_rounds *rounds,
                             sluice_error *error) {
    *rounds = (sl_rounds){0};
    /* The untimed round comes before a run's tokens, and its last one may reach beyond them. */
    size_t round = 1 + (size_t)sl_largest_count(settings->lengths);
    size_t needed = (size_t)sl_tokens_before_decode(sl_largest_count(settings->depths)) + round +
                    (size_t)settings->tokens + round;
    sl_workload work = {0};
    sluice_status status = sl_workload_start(engine, common, needed, &work, error);
    if (status == SLUICE_OK) status = list_cases(engine, settings, rounds, error);
    for (size_t i = 0; i < rounds->count && status == SLUICE_OK; i++) {
        sl_show_progress("timing rounds", i, rounds->count);
        status = time_case(&work, settings, &rounds->cases[i], error);
    }
    sl_hide_progress();
    free(work.text);
    return status;
}

/* The report */

static double verifying_seconds(const sl_round_case *test) {
    return test->seconds.median - test->drafting_seconds;
}

static void print_time(const sl_round_case *test, double seconds) {
    printf(" %10.3f %6.2f", 1e3 * seconds, seconds / test->plain_seconds);
}

void sl_print_rounds(const sl_rounds *rounds) {
    printf("\n%-8s %7s %7s %7s %10s %6s %10s %6s %10s %6s %7s\n", "drafter", "drafts", "depth",
           "head", "round ms", "steps", "draft ms", "steps", "verify ms", "steps", "spread");
    for (const sl_round_case *test = rounds->cases; test < rounds->cases + rounds->count; test++) {
        printf("%-8s %7d %7d %7d", sl_draft_source_name(rounds->source), test->drafts, test->depth,
               test->head_tokens);
        print_time(test, test->seconds.median);
        print_time(test, test->drafting_seconds);
        print_time(test, verifying_seconds(test));
        printf(" %6.1f%%\n", 100 * sl_spread(test->seconds));
    }
    printf("\nThe cost of a round, in plain decode steps at the same depth. Acceptance is not part "
           "of it.\n%s\n",
           rounds->source == SL_BY_LOOKUP
               ? "The lookup itself is not timed, and verifying includes settling the round before."
               : "Drafts are among the head's tokens, and drafting includes settling the round "
                 "before.");
}

json_t *sl_rounds_json(const sl_rounds *rounds) {
    json_t *array = json_array();
    for (const sl_round_case *test = rounds->cases; test < rounds->cases + rounds->count; test++)
        json_array_append_new(
            array, json_pack("{s:s, s:i, s:i, s:i, s:f, s:f, s:f, s:f, s:f, s:f}", "drafter",
                             sl_draft_source_name(rounds->source), "drafts", test->drafts, "depth",
                             test->depth, "head_tokens", test->head_tokens, "seconds",
                             test->seconds.median, "draft_seconds", test->drafting_seconds,
                             "verify_seconds", verifying_seconds(test), "plain_step_seconds",
                             test->plain_seconds, "plain_steps",
                             test->seconds.median / test->plain_seconds, "spread",
                             sl_spread(test->seconds)));
    return array;
}
