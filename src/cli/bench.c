/* sluice bench: the speed of prefill and decode, through the calls that `run` makes; and the
 * cost of speculation beside them. */
#include "base/clock.h"
#include "base/sizes.h"
#include "cli/census.h"
#include "cli/interrupt.h"
#include "cli/load.h"
#include "cli/output.h"
#include "cli/rounds.h"
#include "cli/routing.h"
#include "cli/setup.h"

#include <stdlib.h>

enum { MAX_CASES = SL_MAX_LISTED * (SL_MAX_LISTED + 1) };

static struct {
    sl_counts prompts, depths, decode_depths, drafts;
    const char *drafter, *draft_model;
    int generated, repeats;
    bool json;
} settings = {.prompts = {1, {512}}, .depths = {1, {0}}, .generated = 128, .repeats = 5};

static const sl_option OPTIONS[] = {
    {'p', "prompt", "N,...", "prompt lengths to time (default: 512; 0 skips prefill)",
     SL_OPT_COUNTS, 0, &settings.prompts},
    {'n', "generate", "N", "tokens to generate (default: 128; 0 skips decode)", SL_OPT_COUNT, 0,
     &settings.generated},
    {'d', "depth", "N,...", "tokens already in the context (default: 0)", SL_OPT_COUNTS, 0,
     &settings.depths},
    {0, "decode-depth", "N,...", "other depths for decode (default: those of -d)", SL_OPT_COUNTS, 0,
     &settings.decode_depths},
    {'r', "repeats", "N", "timed runs of each case (default: 5)", SL_OPT_COUNT, 1,
     &settings.repeats},
    {0, "draft", "N,...", "also time rounds of speculation with so many drafts", SL_OPT_COUNTS, 0,
     &settings.drafts},
    SL_DRAFTER_OPTION(&settings.drafter),
    SL_DRAFT_MODEL_OPTION(&settings.draft_model),
    {0, "json", NULL, "print one JSON object", SL_OPT_FLAG, 0, &settings.json},
    {0}};

/* Timed first, on a load of their own: a model with a drafter also works for it in a plain step. */
static sl_rounds rounds;

typedef struct {
    sl_row_kind kind;
    int tokens, depth;
    sl_figures speed; /* tokens per second */
    sl_routing_stats routing;
} bench_case;

typedef struct {
    sl_workload work;
    bench_case *cases;
    size_t case_count;
    size_t measured_bytes;
    int launches;
} bench;

static void list_decode(bench *run, int depth) {
    if (settings.generated)
        run->cases[run->case_count++] =
            (bench_case){.kind = SL_GENERATED, .tokens = settings.generated, .depth = depth};
}

static void list_cases(bench *run) {
    for (size_t d = 0; d < settings.depths.count; d++) {
        int depth = settings.depths.items[d];
        for (size_t p = 0; p < settings.prompts.count; p++)
            if (settings.prompts.items[p])
                run->cases[run->case_count++] = (bench_case){
                    .kind = SL_PROMPT, .tokens = settings.prompts.items[p], .depth = depth};
        if (!settings.decode_depths.count) list_decode(run, depth);
    }
    for (size_t d = 0; d < settings.decode_depths.count; d++)
        list_decode(run, settings.decode_depths.items[d]);
}

static int tokens_before(const bench_case *test) {
    return test->kind == SL_GENERATED ? sl_tokens_before_decode(test->depth) : test->depth;
}

static size_t context_needed(const bench *run) {
    size_t most = 0;
    for (const bench_case *test = run->cases; test < run->cases + run->case_count; test++)
        most = SL_MAX(most, (size_t)tokens_before(test) + (size_t)test->tokens + 1);
    return most;
}

static sluice_status prompt(bench *run, int tokens, int max_tokens, sluice_error *error) {
    sluice_request request = {.size = sizeof request,
                              .tokens = run->work.text + run->work.sequence->count,
                              .token_count = (size_t)tokens,
                              .sampling = &run->work.sampling,
                              .max_tokens = max_tokens,
                              .ignore_end = true};
    return sluice_prompt(run->work.sequence, &request, error);
}

static sluice_status draw(bench *run, int tokens, sluice_error *error) {
    sluice_piece piece = {.size = sizeof piece};
    while (tokens > 0) {
        SL_TRY(sl_check_interrupt(error));
        SL_TRY(sluice_next(run->work.sequence, &piece, error));
        tokens -= piece.token != SL_NO_TOKEN;
    }
    return SLUICE_OK;
}

/* From the request to the first token of the reply. */
static sluice_status time_prefill(bench *run, const bench_case *test, double *seconds,
                                  sluice_error *error) {
    SL_TRY(sl_feed_tokens(run->work.sequence, run->work.text, test->depth,
                          (sl_span){.kind = SL_PROMPT}, error));
    double start = sl_now();
    SL_TRY(prompt(run, test->tokens, 1, error));
    SL_TRY(draw(run, 1, error));
    *seconds = sl_now() - start;
    return SLUICE_OK;
}

/* The reply's first token comes from the prompt's pass, so the clock starts after it. */
static sluice_status time_decode(bench *run, const bench_case *test, double *seconds,
                                 sluice_error *error) {
    SL_TRY(prompt(run, tokens_before(test), test->tokens + 1, error));
    SL_TRY(draw(run, 1, error));
    double start = sl_now();
    SL_TRY(draw(run, test->tokens, error));
    *seconds = sl_now() - start;
    return SLUICE_OK;
}

static sluice_status time_once(bench *run, const bench_case *test, double *speed,
                               sluice_error *error) {
    double seconds = 0;
    sl_sequence_clear(run->work.sequence);
    SL_TRY((test->kind == SL_PROMPT ? time_prefill : time_decode)(run, test, &seconds, error));
    *speed = test->tokens / seconds;
    return SLUICE_OK;
}

/* A case without the whole passes that would only repeat its others. */
static bench_case warm_up_for(const bench *run, bench_case test) {
    int pass = run->work.sequence->engine->plan.limits.pass_rows;
    test.depth %= pass;
    test.tokens =
        SL_MIN(test.tokens, test.kind == SL_PROMPT ? pass + test.tokens % pass : SL_WARM_UP_TOKENS);
    return test;
}

static sluice_status time_case(bench *run, bench_case *test, sluice_error *error) {
    double speeds[SL_MAX_REPEATS];
    bench_case warm_up = warm_up_for(run, *test);
    SL_TRY(time_once(run, &warm_up, &speeds[0], error));

    size_t count = (size_t)settings.repeats, before = (size_t)(test - run->cases) * count;
    for (size_t i = 0; i < count; i++) {
        sl_show_progress("timing", before + i, run->case_count * count);
        SL_TRY(time_once(run, test, &speeds[i], error));
    }
    test->speed = sl_figures_of(speeds, count);
    return SLUICE_OK;
}

static bool has_experts(const sluice_engine *engine) {
    return engine->checkpoint.weights.shape.experts.count > 0;
}

static void give_rounds_their_step(const bench_case *decode) {
    for (size_t i = 0; i < rounds.count; i++)
        if (rounds.cases[i].depth == decode->depth)
            rounds.cases[i].plain_seconds = 1 / decode->speed.median;
}

/* Routing is gathered apart, from the tokens of the last run, since fetching it takes time. */
static sluice_status measure_case(bench *run, bench_case *test, sluice_error *error) {
    const sluice_engine *engine = run->work.sequence->engine;
    SL_TRY(time_case(run, test, error));
    if (test->kind == SL_GENERATED) {
        run->launches = sl_model_launches(engine->model);
        give_rounds_their_step(test);
    }
    if (!has_experts(engine)) return SLUICE_OK;
    return sl_measure_routing(run->work.sequence, test->kind, tokens_before(test), test->tokens,
                              &test->routing, error);
}

/* What an average step must read. */
static double bytes_per_token(const sluice_engine *engine, const bench_case *test) {
    size_t bytes = sl_take_census(&engine->checkpoint.weights).active_bytes;
    const sl_plan *plan = &engine->plan;
    double kv_per_token = (double)plan->memory.kv / plan->limits.pages / SL_PAGE_TOKENS;
    double mean_length = tokens_before(test) + (test->tokens + 1) / 2.0;
    return (double)(bytes + plan->memory.state) + kv_per_token * mean_length;
}

static double terabytes_per_second(const sluice_engine *engine, const bench_case *test) {
    return bytes_per_token(engine, test) * test->speed.median * 1e-12;
}

static const char *name_of(const bench_case *test) {
    return test->kind == SL_PROMPT ? "prefill" : "decode";
}

static void print_case(const sluice_engine *engine, const bench_case *test) {
    printf("%-8s %7d %7d %11.1f %6.1f%%", name_of(test), test->tokens, test->depth,
           test->speed.median, 100 * sl_spread(test->speed));
    if (has_experts(engine))
        printf(" %7.1f %6.1f%%", test->routing.experts_touched, 100 * test->routing.busiest_share);
    if (test->kind == SL_GENERATED) printf(" %7.3f", terabytes_per_second(engine, test));
    putchar('\n');
}

static void print_table(const bench *run, const sluice_engine *engine) {
    const sl_shape *shape = &engine->checkpoint.weights.shape;
    sl_print_setup(engine);
    if (run->launches) printf("launches   %d per token\n", run->launches);
    printf("measured   free memory fell by %s\n\n", sl_bytes_phrase(run->measured_bytes).text);
    printf("%-8s %7s %7s %11s %7s", "case", "tokens", "depth", "tok/s", "spread");
    if (has_experts(engine)) printf(" %7s %7s", "experts", "busiest");
    printf(" %7s\n", "TB/s");
    for (size_t i = 0; i < run->case_count; i++) print_case(engine, &run->cases[i]);
    printf("\nMedians of %d runs; the spread is (fastest - slowest) / median.\n", settings.repeats);
    if (has_experts(engine))
        printf("Means over the layers: the experts touched, of %d, and the share of the tokens "
               "that chose\nthe busiest; an average expert's is %.1f%%.\n",
               shape->experts.count, 100.0 * shape->experts.used / shape->experts.count);
    if (rounds.count) sl_print_rounds(&rounds);
}

static json_t *case_json(const sluice_engine *engine, const bench_case *test) {
    json_t *json = json_pack("{s:s, s:i, s:i, s:f, s:f, s:f, s:f}", "case", name_of(test), "tokens",
                             test->tokens, "depth", test->depth, "tokens_per_second",
                             test->speed.median, "slowest", test->speed.least, "fastest",
                             test->speed.most, "spread", sl_spread(test->speed));
    if (test->kind == SL_GENERATED)
        json_object_update_new(json, json_pack("{s:I, s:f}", "bytes_per_token",
                                               (json_int_t)bytes_per_token(engine, test),
                                               "terabytes_per_second",
                                               terabytes_per_second(engine, test)));
    if (has_experts(engine))
        json_object_set_new(json, "routing",
                            json_pack("{s:i, s:f, s:f}", "distinct_tokens",
                                      test->routing.distinct_tokens, "experts_touched",
                                      test->routing.experts_touched, "busiest_share",
                                      test->routing.busiest_share));
    return json;
}

static json_t *bench_json(const bench *run, const sluice_engine *engine) {
    json_t *json = sl_setup_json(engine), *results = json_array();
    for (size_t i = 0; i < run->case_count; i++)
        json_array_append_new(results, case_json(engine, &run->cases[i]));
    json_object_set_new(json_object_get(json, "memory"), "measured_bytes",
                        json_integer((json_int_t)run->measured_bytes));
    json_object_update_new(json, json_pack("{s:s, s:i, s:i, s:o}", "version", sluice_version(),
                                           "launches_per_token", run->launches, "repeats",
                                           settings.repeats, "results", results));
    if (rounds.count) json_object_set_new(json, "rounds", sl_rounds_json(&rounds));
    return json;
}

static sluice_status measure_memory(bench *run, const sl_target *target, sluice_error *error) {
    sl_device_info now;
    SL_TRY(target->ops->probe(&target->device, &now, error));
    size_t before = target->info.free_bytes;
    run->measured_bytes = before - SL_MIN(before, now.free_bytes);
    return SLUICE_OK;
}

static sluice_status measure(bench *run, sluice_engine *engine, const sl_common *common,
                             sluice_error *error) {
    list_cases(run);
    size_t needed = context_needed(run);
    if (!needed) return sl_fail(error, SLUICE_ERR_ARGUMENT, "-p 0 and -n 0 leave nothing to time");
    SL_TRY(sl_workload_start(engine, common, needed, &run->work, error));
    for (size_t i = 0; i < run->case_count; i++) SL_TRY(measure_case(run, &run->cases[i], error));
    sl_hide_progress();
    SL_TRY(measure_memory(run, &engine->target, error));
    if (settings.json) return sl_print_result(bench_json(run, engine), error);
    print_table(run, engine);
    return SLUICE_OK;
}

static sluice_status bench_with(sluice_engine *engine, const sl_common *common,
                                sluice_error *error) {
    bench run = {.cases = calloc(MAX_CASES, sizeof *run.cases)};
    sluice_status status =
        run.cases ? measure(&run, engine, common, error) : sl_out_of_memory(error);
    free(run.work.text);
    free(run.cases);
    return status;
}

static sluice_status time_rounds_with(sluice_engine *engine, const sl_common *common,
                                      sluice_error *error) {
    const sl_counts *depths =
        settings.decode_depths.count ? &settings.decode_depths : &settings.depths;
    sl_round_settings wanted = {&settings.drafts, depths, settings.generated, settings.repeats};
    return sl_time_rounds(engine, common, &wanted, &rounds, error);
}

static sluice_status time_rounds(const sl_common *common, sluice_error *error) {
    int longest = sl_largest_count(&settings.drafts);
    if (!longest && (settings.drafter || settings.draft_model))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--drafter and --draft-model need --draft");
    if (!longest) return SLUICE_OK;
    if (longest > SLUICE_DRAFT_MAX)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--draft can be at most %d", SLUICE_DRAFT_MAX);
    if (!settings.generated)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "--draft is held against decode, which -n 0 skips");
    sl_common drafting = *common;
    drafting.engine.draft_tokens = longest;
    drafting.engine.drafter = settings.drafter;
    drafting.engine.draft_model = settings.draft_model;
    return sl_with_engine(&drafting, time_rounds_with, error);
}

static sluice_status run_bench(const sl_common *common, sluice_error *error) {
    if (settings.repeats > SL_MAX_REPEATS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--repeats can be at most %d", SL_MAX_REPEATS);
    sluice_status status = time_rounds(common, error);
    if (status == SLUICE_OK) status = sl_with_engine(common, bench_with, error);
    free(rounds.cases);
    return status;
}

const sl_command sl_bench_command = {
    .name = "bench",
    .summary = "measure the speed of prefill and decode",
    .usage = "MODEL [-p 512,4096] [-n 128] [-d 0,4096] [--draft 1,3] [OPTIONS]",
    .details =
        "Times each prompt length, and decode, at each depth, after a warm-up. Decode "
        "samples with\n"
        "the model's defaults but repeats no token, feeds each back and ignores end tokens.\n"
        "It never speculates; --draft adds what a round of speculation costs.\n",
    .options = OPTIONS,
    .run = run_bench,
};
