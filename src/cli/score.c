/* sluice score: perplexity, and distance from saved logits. */
#include "base/sizes.h"
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/load.h"
#include "cli/logits.h"
#include "cli/npy.h"
#include "cli/output.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static struct {
    const char *text_file, *token_file, *save_file, *experts_file, *reference_file;
    int limit, last, piece;
    bool decode, json;
} settings;

static const sl_option OPTIONS[] = {
    {'f', "file", "FILE", "the text to score; - is standard input", SL_OPT_TEXT, 0,
     &settings.text_file},
    {0, "tokens", "FILE", "or its token ids, as a JSON array", SL_OPT_TEXT, 0,
     &settings.token_file},
    {'n', "first", "N", "score only the first N tokens", SL_OPT_COUNT, 2, &settings.limit},
    {0, "last", "N", "read all the tokens, but score only the last N", SL_OPT_COUNT, 2,
     &settings.last},
    {0, "piece", "N", "feed the tokens N at a time, as separate prompts", SL_OPT_COUNT, 1,
     &settings.piece},
    {0, "decode", NULL, "feed the tokens one at a time, as when generating", SL_OPT_FLAG, 0,
     &settings.decode},
    {0, "save-logits", "FILE", "write the logits", SL_OPT_TEXT, 0, &settings.save_file},
    {0, "save-experts", "FILE", "write the experts that each token chose", SL_OPT_TEXT, 0,
     &settings.experts_file},
    {0, "against", "FILE", "compare with saved logits", SL_OPT_TEXT, 0, &settings.reference_file},
    {0, "json", NULL, "print one JSON object", SL_OPT_FLAG, 0, &settings.json},
    {0}};

typedef struct {
    const sl_checkpoint *checkpoint;
    sl_tokens tokens;
    size_t unscored, scored; /* the tokens at the start, and the rest */
    int vocabulary;
    sl_npy saved, experts, reference;
    float *reference_row;
    int32_t *routing; /* of one step, [tokens][layers][used], while `experts` is open */

    size_t rows, agreements;
    double surprise, divergence, max_divergence;
    sluice_error failure; /* of a row; the sink cannot return one */
} scorer;

static sluice_status encode_file(const sl_checkpoint *checkpoint, sl_tokens *tokens,
                                 sluice_error *error) {
    sl_buffer text = {0};
    sluice_status status = sl_read_text(settings.text_file, &text, error);
    if (status == SLUICE_OK)
        status = sl_tokenizer_encode(checkpoint->tokenizer, (sl_string){text.data, text.size},
                                     SL_MARKERS_AS_TOKENS, tokens, error);
    sl_buffer_free(&text);
    return status;
}

static sluice_status take_ids(const sl_checkpoint *checkpoint, const json_t *array,
                              sl_tokens *tokens, sluice_error *error) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        json_int_t id = json_integer_value(item);
        if (!json_is_integer(item) || id < INT32_MIN || id > INT32_MAX)
            return sl_fail(error, SLUICE_ERR_FORMAT, "the item at index %zu is no token id", i);
        SL_TRY(sl_tokens_append(tokens, (int32_t)id, error));
    }
    return sl_check_tokens(checkpoint, tokens->ids, tokens->count, error);
}

static sluice_status read_ids(const sl_checkpoint *checkpoint, sl_tokens *tokens,
                              sluice_error *error) {
    json_t *array = NULL;
    SL_TRY(sl_read_json_array(settings.token_file, &array, error));
    sluice_status status = take_ids(checkpoint, array, tokens, error);
    json_decref(array);
    return sl_blame_file(settings.token_file, status, error);
}

static sluice_status read_tokens(const sl_checkpoint *checkpoint, sl_tokens *tokens,
                                 sluice_error *error) {
    const char *path = settings.text_file ? settings.text_file : settings.token_file;
    SL_TRY(settings.text_file ? encode_file(checkpoint, tokens, error)
                              : read_ids(checkpoint, tokens, error));
    if (tokens->count < 2)
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: scoring needs 2 tokens, and this has %zu",
                       sl_input_name(path), tokens->count);
    if (settings.limit) tokens->count = SL_MIN(tokens->count, (size_t)settings.limit);
    return SLUICE_OK;
}

static sluice_status open_reference(scorer *score, sluice_error *error) {
    sl_npy *npy = &score->reference;
    SL_TRY(sl_npy_open(settings.reference_file, npy, error));
    /* A row depends only on the tokens before it, so a longer file suits a text cut with -n. */
    bool may_be_longer = settings.limit && !score->unscored;
    bool rows_suit = npy->rows == score->scored || (may_be_longer && npy->rows > score->scored);
    if (!rows_suit || npy->columns != (size_t)score->vocabulary)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: holds %zu x %zu logits, but this text and model give %zu x %d",
                       npy->path, npy->rows, npy->columns, score->scored, score->vocabulary);
    score->reference_row = malloc(npy->columns * sizeof *score->reference_row);
    return score->reference_row ? SLUICE_OK : sl_out_of_memory(error);
}

static sluice_status compare_row(scorer *score, const sl_logits *ours, sluice_error *error) {
    SL_TRY(sl_npy_read_row(&score->reference, score->reference_row, error));
    sl_logits reference;
    if (!sl_logits_measure(score->reference_row, score->vocabulary, &reference))
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: row %zu has a value that is not finite",
                       score->reference.path, score->rows);
    double divergence = sl_divergence(&reference, ours);
    score->divergence += divergence;
    score->max_divergence = fmax(score->max_divergence, divergence);
    score->agreements += reference.best == ours->best;
    return SLUICE_OK;
}

static sluice_status score_row(scorer *score, const float *values, sluice_error *error) {
    SL_TRY(sl_check_interrupt(error));
    if (score->saved.file) SL_TRY(sl_npy_write_row(&score->saved, values, error));
    size_t position = score->unscored + score->rows;
    sl_logits logits;
    if (!sl_logits_measure(values, score->vocabulary, &logits))
        return sl_not_finite(score->checkpoint, position, error);
    if (score->reference.file) SL_TRY(compare_row(score, &logits, error));
    if (++score->rows < score->scored)
        score->surprise -= sl_log_probability(&logits, score->tokens.ids[position + 1]);
    sl_show_progress("scoring", position + 1, score->tokens.count);
    return SLUICE_OK;
}

static void take_row(void *user, int index, const float *values) {
    scorer *score = user;
    (void)index;
    if (score->failure.status == SLUICE_OK) (void)score_row(score, values, &score->failure);
}

static void take_routing(void *user, int index, int layer, const int32_t *experts) {
    scorer *score = user;
    size_t used = (size_t)score->checkpoint->weights.shape.experts.used;
    memcpy(score->routing + (size_t)index * score->experts.columns + (size_t)layer * used, experts,
           used * sizeof *experts);
}

static sluice_status save_routing(scorer *score, const sl_span *span, sluice_error *error) {
    for (size_t i = (size_t)span->logits_from; i < (size_t)span->count; i++)
        SL_TRY(
            sl_npy_write_row(&score->experts, score->routing + i * score->experts.columns, error));
    return SLUICE_OK;
}

static sluice_status score_step(scorer *score, sluice_sequence *sequence, sluice_error *error) {
    sl_span span = {.kind = settings.decode ? SL_GENERATED : SL_PROMPT,
                    .sink = take_row,
                    .routing_sink = score->routing ? take_routing : NULL,
                    .user = score,
                    .logits_from = SL_MAX((int)score->unscored - sequence->position, 0)};
    SL_TRY(sl_check_interrupt(error));
    SL_TRY(sl_sequence_advance(sequence, &span, error));
    if (score->failure.status != SLUICE_OK)
        return sl_fail(error, score->failure.status, "%s", score->failure.message);
    if (!score->rows) sl_show_progress("scoring", (size_t)sequence->position, score->tokens.count);
    return score->routing ? save_routing(score, &span, error) : SLUICE_OK;
}

static sluice_status score_all(scorer *score, sluice_sequence *sequence, sluice_error *error) {
    size_t count = score->tokens.count, piece = settings.piece ? (size_t)settings.piece : count;
    for (size_t fed = 0; fed < count; fed += piece) {
        SL_TRY(sl_sequence_append(sequence, score->tokens.ids + fed, SL_MIN(piece, count - fed),
                                  error));
        while (sequence->position < sequence->count) SL_TRY(score_step(score, sequence, error));
    }
    return SLUICE_OK;
}

static sluice_status report(const scorer *score, sluice_error *error) {
    double rows = (double)score->rows;
    double perplexity = exp(score->surprise / (rows - 1));
    double mean = score->divergence / rows, agreement = (double)score->agreements / rows;
    if (!settings.json) {
        printf("tokens           %zu\nperplexity       %.6g\n", score->rows, perplexity);
        if (settings.reference_file)
            printf("mean KL          %.3e\nmax KL           %.3e\ntop-1 agreement  %.2f%%\n", mean,
                   score->max_divergence, 100 * agreement);
        return SLUICE_OK;
    }
    /* JSON has no infinity, so a perplexity past the range of a double is null. */
    json_t *json = json_pack("{s:I, s:o?}", "tokens", (json_int_t)score->rows, "perplexity",
                             json_real(perplexity));
    if (settings.reference_file)
        json_object_update_new(json, json_pack("{s:f, s:f, s:f}", "mean_kl", mean, "max_kl",
                                               score->max_divergence, "top1_agreement", agreement));
    return sl_print_result(json, error);
}

static bool same_file(const char *path, const char *other_path) {
    struct stat one, other;
    return path && other_path && stat(path, &one) == 0 && stat(other_path, &other) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* Called once the file of logits exists, so that a second name for it is found out. */
static sluice_status create_experts_file(scorer *score, const sluice_engine *engine,
                                         sluice_error *error) {
    const sl_weights *weights = &engine->checkpoint.weights;
    if (same_file(settings.experts_file, settings.save_file))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "%s: --save-logits and --save-experts need a file each",
                       settings.experts_file);
    SL_TRY(sl_npy_create_integers(settings.experts_file, score->scored,
                                  (size_t)weights->layer_count, (size_t)weights->shape.experts.used,
                                  &score->experts, error));
    score->routing = calloc((size_t)engine->plan.limits.pass_rows * score->experts.columns,
                            sizeof *score->routing);
    return score->routing ? SLUICE_OK : sl_out_of_memory(error);
}

static sluice_status measure(scorer *score, sluice_engine *engine, const sl_common *common,
                             sluice_error *error) {
    if (settings.experts_file && !engine->checkpoint.weights.shape.experts.count)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "%s: is a dense model, so --save-experts has nothing to write",
                       common->model);
    SL_TRY(read_tokens(&engine->checkpoint, &score->tokens, error));
    size_t count = score->tokens.count;
    score->scored = settings.last ? SL_MIN(count, (size_t)settings.last) : count;
    score->unscored = count - score->scored;
    if (settings.reference_file) SL_TRY(open_reference(score, error));
    sluice_sequence *sequence = NULL;
    sl_demand demand = {count, count, "the text (-n takes a part of it)"};
    SL_TRY(sl_start_engine(engine, common, demand, &sequence, error));
    if (settings.save_file)
        SL_TRY(sl_npy_create(settings.save_file, score->scored, (size_t)score->vocabulary,
                             &score->saved, error));
    if (settings.experts_file) SL_TRY(create_experts_file(score, engine, error));
    SL_TRY(score_all(score, sequence, error));
    SL_TRY(sl_npy_close(&score->saved, error));
    SL_TRY(sl_npy_close(&score->experts, error));
    return report(score, error);
}

static sluice_status score_with(sluice_engine *engine, const sl_common *common,
                                sluice_error *error) {
    scorer score = {.checkpoint = &engine->checkpoint,
                    .vocabulary = engine->checkpoint.weights.shape.vocabulary};
    sluice_status status = measure(&score, engine, common, error);
    (void)sl_npy_close(&score.saved, NULL);
    (void)sl_npy_close(&score.experts, NULL);
    (void)sl_npy_close(&score.reference, NULL);
    free(score.routing);
    free(score.reference_row);
    sl_tokens_free(&score.tokens);
    return status;
}

static sluice_status spare_inputs(const sl_common *common, const char *option, const char *output,
                                  sluice_error *error) {
    const char *inputs[] = {common->model, settings.text_file, settings.token_file,
                            settings.reference_file};
    for (size_t i = 0; i < SL_COUNT(inputs); i++)
        if (same_file(output, inputs[i]))
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s: %s would overwrite this input",
                           inputs[i], option);
    return SLUICE_OK;
}

static sluice_status run(const sl_common *common, sluice_error *error) {
    if (!settings.text_file == !settings.token_file)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "score needs either -f FILE or --tokens FILE");
    SL_TRY(spare_inputs(common, "--save-logits", settings.save_file, error));
    SL_TRY(spare_inputs(common, "--save-experts", settings.experts_file, error));
    return sl_with_engine(common, score_with, error);
}

const sl_command sl_score_command = {
    .name = "score",
    .summary = "measure perplexity, and the distance from saved logits",
    .usage = "MODEL (-f FILE | --tokens FILE) [OPTIONS]",
    .details =
        "Reads the text as one sequence and prints its perplexity. Against saved logits it adds\n"
        "KL(saved || ours) and top-1 agreement. Logits are kept in NumPy .npy files of float32,\n"
        "[tokens][vocabulary rows]; row i holds the logits after token i. Experts are kept as\n"
        "int32, [tokens][layers][experts used], best first.\n",
    .options = OPTIONS,
    .run = run,
};
