#include "engine/invented.h"

#include "base/sizes.h"

static const double SETTLING = 0.05, JITTER = 0.03, STALL = 5;

static invented_engine engine;

static double read_time(void) {
    return engine.now;
}

static double step_cost(const invented_device *device, int rows) {
    int doublings = 0;
    while (1 << doublings < rows) doublings++;
    return device->steps[doublings];
}

static double passes_cost(const invented_device *device, int length) {
    return device->pass * (device->in_one_pass ? 1 : length);
}

static bool happens(double chance) {
    return random_between(&engine.seed, 0, 1) < chance;
}

/* Returns the factor by which the work was slow. */
static double spend(double cost, bool *recorded, double recording) {
    double factor = engine.slowdown * (1 + JITTER * random_between(&engine.seed, -1, 1));
    engine.now += factor * (cost + engine.unsettled) + (*recorded ? 0 : recording);
    if (happens(engine.stalls)) engine.now += STALL * engine.slowdown;
    engine.unsettled = 0;
    *recorded = true;
    return factor;
}

static void offer(const sl_drafter *drafter, sl_draft *draft) {
    (void)drafter;
    draft->count = draft->subject->room;
}

static sluice_status draft(const sl_drafter *drafter, sl_draft *drafts, int count,
                           sluice_error *error) {
    (void)drafter, (void)error;
    for (int run = 0; run < count; run++) {
        const invented_reply *reply = &engine.replies[run];
        for (int i = 0; i < drafts[run].count; i++)
            drafts[run].tokens[i] = reply->tokens[reply->count + i] + !happens(reply->chance);
    }
    spend(passes_cost(&engine.device, drafts->count), &engine.pass_recorded[count],
          engine.device.recording / 10);
    return SLUICE_OK;
}

invented_engine *invent(invented_device device, double chance, uint64_t seed) {
    for (int run = 0; run < MOST_RUNS; run++) sl_speculation_free(&engine.replies[run].speculation);
    memset(&engine, 0, sizeof engine);
    engine.device = device;
    engine.slowdown = 1;
    engine.seed = seed;
    for (invented_reply *reply = engine.replies; reply < engine.replies + MOST_RUNS; reply++) {
        for (int i = 0; i < MOST_TOKENS; i++) reply->tokens[i] = 2 * i;
        reply->count = PROMPT_TOKENS;
        reply->chance = chance;
    }
    sl_speculator *speculator = &engine.speculator;
    if (device.pass > 0)
        speculator->drafters[SL_NETWORK] = (sl_drafter){SL_BY_MTP, .offer = offer, .draft = draft};
    speculator->drafters[SL_LOOKUP] = sl_lookup_drafter();
    speculator->policy.most_rows = MOST_RUNS;
    speculator->policy.in_one_pass = device.in_one_pass;
    speculator->clock = read_time;
    speculator->counts = engine.counts;
    return &engine;
}

static sl_span verified(const invented_reply *reply) {
    const sl_speculation *speculation = &reply->speculation;
    sl_span span = {.tokens = speculation->span, .count = 1 + speculation->drafts};
    const int32_t *draws = reply->tokens + reply->count;
    while (span.accepted < speculation->drafts &&
           span.tokens[1 + span.accepted] == draws[span.accepted])
        span.accepted++;
    span.sampled = draws[span.accepted];
    return span;
}

/* Returns the time that plain decode would have taken for its tokens. */
static double run_round(int runs) {
    sl_speculation *speculations[MOST_RUNS] = {0};
    sl_span spans[MOST_RUNS];
    for (int run = 0; run < runs; run++) {
        invented_reply *reply = &engine.replies[run];
        assert_true(reply->count + SL_MAX_DRAFTS < MOST_TOKENS);
        speculations[run] = &reply->speculation;
        reply->speculation.subject = (sl_draft_subject){
            .tokens = reply->tokens, .count = reply->count, .room = SL_MAX_DRAFTS};
    }
    assert_int_equal(sl_speculate(&engine.speculator, speculations, runs, NULL), SLUICE_OK);
    int rows = 0, tokens = 0;
    for (int run = 0; run < runs; run++) {
        spans[run] = verified(&engine.replies[run]);
        rows += spans[run].count;
        tokens += 1 + spans[run].accepted;
        engine.replies[run].count += 1 + spans[run].accepted;
    }
    assert_in_range(rows, runs, MOST_RUNS);
    bool *recorded = &engine.recorded[runs][rows];
    double recording = rows == runs && !*recorded ? engine.device.recording : 0;
    engine.recordings += !*recorded;
    double factor = spend(step_cost(&engine.device, rows), recorded, engine.device.recording);
    engine.unsettled = rows > runs ? SETTLING : 0;
    sl_speculator_learn(&engine.speculator, speculations, spans);
    double plain =
        factor * step_cost(&engine.device, runs) + engine.stalls * STALL * engine.slowdown;
    return recording + plain * tokens / runs;
}

double speedup_over(int runs, int tokens) {
    double start = engine.now, plain = 0;
    for (int end = engine.replies[0].count + tokens; engine.replies[0].count < end;)
        plain += run_round(runs);
    return plain / (engine.now - start);
}

double best_speedup(invented_device device, double chance, int runs) {
    double best = 1, tokens = 1;
    for (int length = 1; length <= SL_MAX_DRAFTS && runs * (1 + length) <= MOST_RUNS; length++) {
        tokens += pow(chance, length);
        double cost =
            step_cost(&device, runs * (1 + length)) + passes_cost(&device, length) + SETTLING;
        best = fmax(best, tokens * step_cost(&device, runs) / cost);
    }
    return best;
}
