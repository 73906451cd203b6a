#include "engine/speculation/speculator.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <stdlib.h>

void sl_speculation_free(sl_speculation *speculation) {
    sl_lookup_free(&speculation->lookup);
    *speculation = (sl_speculation){0};
}

/* Qwen's markers follow its other tokens, and begin with this one. */
static sl_vocabulary vocabulary_of(const sl_checkpoint *checkpoint) {
    int tokens = checkpoint->weights.shape.tokens;
    int32_t first_marker = sl_tokenizer_marker(checkpoint->tokenizer, "<|endoftext|>");
    return (sl_vocabulary){tokens, first_marker > tokens / 2 ? first_marker : tokens};
}

sluice_status sl_speculator_open(sluice_engine *engine, sluice_error *error) {
    const sl_drafting *drafting = &engine->drafting;
    const sl_limits *limits = &engine->plan.limits;
    if (!limits->drafts) return SLUICE_OK;
    sl_speculator *opened = calloc(1, sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    sl_draft_source network = drafting->uses[SL_BY_DFLASH] ? SL_BY_DFLASH : SL_BY_MTP;
    if (drafting->uses[network])
        opened->drafters[SL_NETWORK] =
            sl_network_drafter(network, engine->model, vocabulary_of(&engine->checkpoint));
    if (drafting->uses[SL_BY_LOOKUP]) opened->drafters[SL_LOOKUP] = sl_lookup_drafter();
    opened->policy.fixed_length = drafting->length;
    opened->policy.most_rows = sl_logit_rows(limits);
    opened->policy.in_one_pass = network == SL_BY_DFLASH;
    opened->clock = sl_now;
    opened->counts = engine->drafts;
    engine->speculator = opened;
    return SLUICE_OK;
}

/* The draw after the last draft is a token of the reply too. */
int sl_draft_room(const sl_limits *limits, const sl_job *job, int drawn, int length) {
    int room = SL_MIN(limits->drafts, limits->context - length - 1);
    return job->max_tokens ? SL_MIN(room, job->max_tokens - drawn - 1) : room;
}

static void take_bid(sl_speculator *speculator, sl_speculation *sequence, int run) {
    sequence->subject.lookup = &sequence->lookup;
    sequence->subject.usage = &sequence->usage;
    for (sl_drafter_role role = 0; role < SL_DRAFTERS; role++) {
        const sl_drafter *drafter = &speculator->drafters[role];
        sl_draft *draft = &speculator->drafts[role][run];
        *draft = (sl_draft){.subject = &sequence->subject};
        if (drafter->offer && sequence->subject.room) drafter->offer(drafter, draft);
        speculator->bids[run].promises[role] = sl_promise_of(
            &sequence->odds[role], &speculator->pooled[role], draft->strength, draft->count);
    }
}

/* Every sequence gets drafts, as even those that it does not verify are judged by its draws. */
static sluice_status run_drafter(sl_speculator *speculator, sl_drafter_role role, int length,
                                 sluice_error *error) {
    const sl_drafter *drafter = &speculator->drafters[role];
    sl_draft *drafts = speculator->drafts[role];
    int runs = speculator->report.runs;
    for (int run = 0; run < runs; run++) drafts[run].count = SL_MIN(drafts[run].count, length);
    return drafter->draft && length ? drafter->draft(drafter, drafts, runs, error) : SLUICE_OK;
}

static void fill_span(const sl_speculator *speculator, sl_speculation *sequence, int run) {
    const sl_bid *bid = &speculator->bids[run];
    const sl_draft *draft = &speculator->drafts[bid->drafter][run];
    sequence->drafts = SL_MIN(bid->length, draft->count);
    sequence->source = speculator->drafters[bid->drafter].source;
    sequence->span[0] = sequence->subject.tokens[sequence->subject.count - 1];
    memcpy(sequence->span + 1, draft->tokens, (size_t)sequence->drafts * sizeof(int32_t));
}

sluice_status sl_speculate(sl_speculator *speculator, sl_speculation *const *sequences, int count,
                           sluice_error *error) {
    for (int run = 0; run < count; run++) take_bid(speculator, sequences[run], run);
    int network_length = sl_policy_choose(&speculator->policy, speculator->bids, count);
    speculator->report = (sl_round_report){.runs = count, .network_length = network_length};
    SL_TRY(run_drafter(speculator, SL_LOOKUP, SL_MAX_DRAFTS, error));
    double start = speculator->clock();
    SL_TRY(run_drafter(speculator, SL_NETWORK, network_length, error));
    speculator->step_start = speculator->clock();
    speculator->report.draft_seconds = speculator->step_start - start;
    for (int run = 0; run < count; run++) fill_span(speculator, sequences[run], run);
    return SLUICE_OK;
}

/* Holds a draft against the span's draws, whichever drafts led to those. Returns its hits. */
static int judge(sl_odds *own, sl_odds *pooled, const sl_draft *draft, const sl_span *span) {
    int known = SL_MIN(draft->count, span->accepted + 1), hits = 0;
    while (hits < known && draft->tokens[hits] == sl_draw_after(span, hits)) hits++;
    sl_odds_age(own, span->accepted + 1);
    if (known) sl_odds_learn(own, pooled, draft->strength, SL_MIN(hits + 1, known), hits);
    return hits;
}

static void count_round(sl_speculator *speculator, sl_speculation *sequence) {
    sl_draft_counts *counts = &speculator->counts[sequence->source];
    counts->rounds++;
    counts->drafted += (uint64_t)sequence->drafts;
    sequence->drafted += sequence->drafts;
}

void sl_speculator_learn(sl_speculator *speculator, sl_speculation *const *sequences,
                         const sl_span *spans) {
    sl_round_report *report = &speculator->report;
    report->step_seconds = speculator->clock() - speculator->step_start;
    report->probed = report->network_length > 0;
    int network_hits = 0;
    for (int run = 0; run < report->runs; run++) {
        sl_speculation *sequence = sequences[run];
        for (sl_drafter_role role = 0; role < SL_DRAFTERS; role++) {
            int hits = judge(&sequence->odds[role], &speculator->pooled[role],
                             &speculator->drafts[role][run], &spans[run]);
            network_hits += role == SL_NETWORK && hits;
        }
        report->rows += 1 + sequence->drafts;
        if (sequence->drafts) count_round(speculator, sequence);
        if (sequence->drafts && speculator->bids[run].drafter == SL_NETWORK) report->probed = false;
    }
    report->probe_hit = 2 * network_hits >= report->runs;
    sl_policy_learn(&speculator->policy, report);
}

void sl_count_accepted(sl_speculator *speculator, sl_speculation *sequence, int index) {
    sl_draft_counts *counts = &speculator->counts[sequence->source];
    counts->accepted++;
    counts->first_accepted += index == 0;
    sequence->accepted++;
}
