/* Prints what a drafter says along a text, for tests/blackbox/test_drafters.py.
 *
 *     print_drafts MODEL mtp|DFLASH DEVICE TEMPERATURE LENGTH COUNT... < prompt's token ids
 *
 * Plain steps draw the text up to LENGTH tokens, which is the first line. For each COUNT it is then
 * read again in verified spans that go wrong at varying places. Before each span the drafter is
 * asked for its COUNT likeliest tokens, and a line gives COUNT, the position and the drafts. */
#include "base/sizes.h"
#include "engine/device.h"
#include "model/describe.h"
#include "model/model.h"

#include <stdio.h>
#include <stdlib.h>

enum { MODEL = 1, DRAFTER, DEVICE, TEMPERATURE, LENGTH, FIRST_COUNT };
enum { PAGES = 16, CONTEXT = PAGES * SL_PAGE_TOKENS, LONGEST = CONTEXT - SL_MAX_DRAFTS - 1 };

typedef struct {
    sl_model *model;
    int vocabulary;
    sl_sampling sampling;
    int32_t pages[PAGES], text[CONTEXT];
    int prompt, length;
} sequence;

static sluice_error error;

static void must(sluice_status status) {
    if (status == SLUICE_OK) return;
    (void)fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static void print_ids(const int32_t *ids, int count) {
    for (int i = 0; i < count; i++) printf("%d%c", ids[i], i + 1 < count ? ' ' : '\n');
}

static sl_span step(sequence *own, int position, const int32_t *tokens, int count) {
    sl_span span = {.position = position,
                    .tokens = tokens,
                    .count = count,
                    .kind = position ? SL_GENERATED : SL_PROMPT,
                    .pages = own->pages,
                    .sampling = &own->sampling};
    must(sl_model_step(own->model, &span, 1, &error));
    return span;
}

static int32_t read_prompt(sequence *own) {
    must(sl_model_begin_reply(own->model, 0, own->text, own->prompt, &error));
    return step(own, 0, own->text, own->prompt).sampled;
}

static void draw_text(sequence *own) {
    own->text[own->prompt] = read_prompt(own);
    for (int at = own->prompt; at + 1 < own->length; at++)
        own->text[at + 1] = step(own, at, &own->text[at], 1).sampled;
    print_ids(own->text, own->length);
}

static void draft_along(sequence *own, int count) {
    static const sl_sampling greedy = {.top_p = 1, .repetition_penalty = 1};
    static const int right_drafts[] = {0, 1, 0, 2, SL_MAX_DRAFTS, 0, 3};
    read_prompt(own);
    for (int at = own->prompt, round = 0; at < own->length; round++) {
        int32_t drafts[SL_MAX_DRAFTS], tokens[SL_MAX_DRAFTS + 1];
        sl_draft_request request = {0, at, own->text[at], own->pages, &greedy, count, drafts};
        must(sl_model_draft(own->model, &request, 1, own->vocabulary, &error));
        printf("%d %d ", count, at);
        print_ids(drafts, request.count);

        int right = right_drafts[(size_t)round % SL_COUNT(right_drafts)];
        for (int i = 0; i <= count; i++)
            tokens[i] = (own->text[at + i] + (i > right)) % own->vocabulary;
        at += 1 + step(own, at, tokens, 1 + count).accepted;
    }
}

static sl_model *load(const sl_weights *weights, const char *device) {
    const sl_limits limits = {.slots = 1,
                              .context = CONTEXT,
                              .pages = PAGES,
                              .pass_rows = SL_PAGE_TOKENS,
                              .drafts = SL_MAX_DRAFTS};
    sl_target target;
    must(sl_target_choose(&(sluice_options){.device = device, .threads = 1}, &weights->shape,
                          &target, &error));
    sl_model *model;
    must(sl_model_load(weights, target.ops, &target.device, &limits, NULL, NULL, &model, &error));
    return model;
}

int main(int argc, char **argv) {
    if (argc <= FIRST_COUNT) return EXIT_FAILURE;
    sl_source *source, *dflash = NULL;
    sl_weights weights;
    must(sl_source_open(argv[MODEL], &source, &error));
    must(sl_describe(source, &weights, &error));
    if (strcmp(argv[DRAFTER], "mtp") != 0) must(sl_source_open(argv[DRAFTER], &dflash, &error));
    must(dflash ? sl_describe_dflash(dflash, &weights, &error)
                : sl_describe_mtp(source, &weights, &error));

    sequence own = {
        .model = load(&weights, argv[DEVICE]),
        .vocabulary = weights.shape.vocabulary,
        .sampling = {strtof(argv[TEMPERATURE], NULL), .top_p = 1, .repetition_penalty = 1},
        .length = SL_MIN(number(argv[LENGTH]), LONGEST),
    };
    for (int page = 0; page < PAGES; page++) own.pages[page] = PAGES - 1 - page;
    for (char word[16]; own.prompt < LONGEST && scanf("%15s", word) == 1;)
        own.text[own.prompt++] = number(word);
    draw_text(&own);
    for (int i = FIRST_COUNT; i < argc; i++) draft_along(&own, number(argv[i]));

    sl_model_free(own.model);
    sl_weights_release(&weights);
    sl_source_close(dflash);
    sl_source_close(source);
    return EXIT_SUCCESS;
}
