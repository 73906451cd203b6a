/* sluice run: one prompt, or a chat. */
#include "base/sizes.h"
#include "cli/answer.h"
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/lines.h"
#include "cli/load.h"
#include "cli/output.h"

#include <math.h>
#include <string.h>

enum {
    NOT_GIVEN = -1,
    REPLY_ROOM = 8192 /* that the default context leaves after a long prompt, without -n */
};

static struct {
    const char *prompt, *file, *system;
    sl_texts stops;
    int max_tokens, thinking;
    bool raw, ignore_end, json;
    int64_t seed;
    int top_k;
    float temperature, top_p, min_p, presence, frequency, repetition; /* NaN when not given */
} settings = {.seed = NOT_GIVEN,
              .top_k = NOT_GIVEN,
              .temperature = NAN,
              .top_p = NAN,
              .min_p = NAN,
              .presence = NAN,
              .frequency = NAN,
              .repetition = NAN};

static const sl_option OPTIONS[] = {
    {'p', "prompt", "TEXT", "the prompt", SL_OPT_TEXT, 0, &settings.prompt},
    {'f', "file", "FILE", "read the prompt from a file; - is standard input", SL_OPT_TEXT, 0,
     &settings.file},
    {0, "system", "TEXT", "the system message", SL_OPT_TEXT, 0, &settings.system},
    {0, "raw", NULL, "continue the prompt: no chat template, no default penalties", SL_OPT_FLAG, 0,
     &settings.raw},
    SL_THINK_OPTION(&settings.thinking),
    SL_NO_THINK_OPTION(&settings.thinking),
    {'n', "max-tokens", "N", "end a reply after N tokens", SL_OPT_COUNT, 1, &settings.max_tokens},
    {0, "stop", "TEXT", "end a reply before this text; may be repeated", SL_OPT_TEXTS, 0,
     &settings.stops},
    {0, "ignore-eos", NULL, "go on past the model's end tokens", SL_OPT_FLAG, 0,
     &settings.ignore_end},
    {'s', "seed", "N", "makes a reply repeatable (default: random)", SL_OPT_SEED, 0,
     &settings.seed},
    {0, "temp", "T", "temperature; 0 takes the best token", SL_OPT_REAL, 0, &settings.temperature},
    {0, "top-k", "N", "keep the N best tokens; 0 keeps all", SL_OPT_COUNT, 0, &settings.top_k},
    {0, "top-p", "P", "keep the best tokens up to this share; 1 keeps all", SL_OPT_REAL, 0,
     &settings.top_p},
    {0, "min-p", "P", "drop tokens less than P times as likely as the best", SL_OPT_REAL, 0,
     &settings.min_p},
    {0, "presence-penalty", "X", "lower the logit of tokens that the reply has used", SL_OPT_REAL,
     0, &settings.presence},
    {0, "frequency-penalty", "X", "the same, for each use", SL_OPT_REAL, 0, &settings.frequency},
    {0, "repeat-penalty", "X", "scale the logits of all tokens so far; 1 is none", SL_OPT_REAL, 0,
     &settings.repetition},
    {0, "json", NULL, "print each reply as one JSON object", SL_OPT_FLAG, 0, &settings.json},
    {0}};

/* A request, with the things that it points to. */
typedef struct {
    sluice_request request;
    sluice_sampling sampling;
    sluice_message messages[2]; /* the system's and the user's */
} turn;

static float given_or(float given, float fallback) {
    return isnan(given) ? fallback : given;
}

static sluice_sampling chosen_sampling(const sl_checkpoint *checkpoint) {
    sluice_sampling sampling =
        sl_default_sampling(checkpoint, !settings.raw, (sluice_thinking)settings.thinking);
    if (settings.seed != NOT_GIVEN) sampling.seed = (uint64_t)settings.seed;
    if (settings.top_k != NOT_GIVEN) sampling.top_k = settings.top_k;
    sampling.temperature = given_or(settings.temperature, sampling.temperature);
    sampling.top_p = given_or(settings.top_p, sampling.top_p);
    sampling.min_p = given_or(settings.min_p, sampling.min_p);
    sampling.presence_penalty = given_or(settings.presence, sampling.presence_penalty);
    sampling.frequency_penalty = given_or(settings.frequency, sampling.frequency_penalty);
    sampling.repetition_penalty = given_or(settings.repetition, sampling.repetition_penalty);
    return sampling;
}

/* Everything but the prompt. */
static void begin_turn(const sl_checkpoint *checkpoint, turn *next) {
    next->sampling = chosen_sampling(checkpoint);
    next->request = (sluice_request){.size = sizeof next->request,
                                     .sampling = &next->sampling,
                                     .stops = settings.stops.items,
                                     .stop_count = settings.stops.count,
                                     .thinking = (sluice_thinking)settings.thinking,
                                     .max_tokens = settings.max_tokens,
                                     .ignore_end = settings.ignore_end};
}

static void say(turn *next, const char *text, bool is_first) {
    size_t count = 0;
    if (is_first && settings.system)
        next->messages[count++] =
            (sluice_message){sizeof(sluice_message), "system", settings.system};
    next->messages[count++] = (sluice_message){sizeof(sluice_message), "user", text};
    next->request.messages = next->messages;
    next->request.message_count = count;
}

/* Checks the first turn and sizes the context by it, so that no mistake waits for the weights. */
static sluice_status start(sluice_engine *engine, const sl_common *common, const turn *first,
                           sluice_sequence **sequence, sluice_error *error) {
    sl_job job;
    SL_TRY(sl_job_make(&engine->checkpoint, &first->request, false, &job, error));
    size_t prompt = job.prompt.count;
    sl_job_free(&job);
    size_t reply = settings.max_tokens ? (size_t)settings.max_tokens : REPLY_ROOM;
    sl_demand demand = {prompt + 1, SL_ROUND_UP(prompt + reply, SL_DEFAULT_CONTEXT),
                        "the prompt with a reply"};
    return sl_start_engine(engine, common, demand, sequence, error);
}

static sluice_status answer_once(sluice_engine *engine, const sl_common *common, const char *text,
                                 sl_tokens *tokens, sluice_error *error) {
    if (!*text) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the prompt is empty");
    turn only;
    begin_turn(&engine->checkpoint, &only);
    if (settings.raw) {
        SL_TRY(sl_tokenizer_encode(engine->checkpoint.tokenizer, (sl_string){text, strlen(text)},
                                   SL_MARKERS_AS_TOKENS, tokens, error));
        only.request.tokens = tokens->ids;
        only.request.token_count = tokens->count;
    } else {
        say(&only, text, true);
    }
    sluice_sequence *sequence = NULL;
    SL_TRY(start(engine, common, &only, &sequence, error));
    return sl_answer(sequence, &only.request, settings.json, error);
}

static sluice_status run_prompt(sluice_engine *engine, const sl_common *common,
                                sluice_error *error) {
    sl_buffer file = {0};
    sl_tokens tokens = {0};
    sluice_status status = settings.file ? sl_read_text(settings.file, &file, error) : SLUICE_OK;
    if (status == SLUICE_OK && settings.file && !file.size)
        status = sl_fail(error, SLUICE_ERR_FORMAT, "%s: is empty", sl_input_name(settings.file));
    if (status == SLUICE_OK)
        status = answer_once(engine, common, settings.file ? file.data : settings.prompt, &tokens,
                             error);
    sl_tokens_free(&tokens);
    sl_buffer_free(&file);
    return status;
}

static sluice_status take_turn(sluice_sequence *sequence, sl_lines *lines, bool *over,
                               sluice_error *error) {
    const char *text = NULL;
    SL_TRY(sl_lines_read(lines, &text, error));
    *over = !text || strcmp(text, "/exit") == 0;
    if (*over || !text[strspn(text, " \t\n")]) return SLUICE_OK;
    if (strcmp(text, "/clear") == 0) {
        sl_sequence_clear(sequence);
        return SLUICE_OK;
    }
    turn next;
    begin_turn(&sequence->engine->checkpoint, &next);
    say(&next, text, sequence->count == 0);
    return sl_answer(sequence, &next.request, settings.json, error);
}

/* A person at a terminal can go on after Ctrl-C or a full context. A script is stopped. */
static sluice_status converse(sluice_sequence *sequence, sl_lines *lines, sluice_error *error) {
    bool typed = sl_lines_are_typed(lines);
    if (typed) sl_notice("Ctrl-C ends a reply, Ctrl-D the chat. /clear starts a new one.");
    for (bool over = false; !over;) {
        sluice_status status = take_turn(sequence, lines, &over, error);
        if (typed && status == SLUICE_ERR_CONTEXT)
            sl_notice("sluice: %s; /clear starts a new chat", error->message);
        else if (!typed || status != SLUICE_ERR_CANCELLED)
            SL_TRY(status);
        if (typed) sl_interrupted = 0;
    }
    return SLUICE_OK;
}

static sluice_status run_chat(sluice_engine *engine, const sl_common *common, sluice_error *error) {
    turn shortest;
    begin_turn(&engine->checkpoint, &shortest);
    say(&shortest, ".", true);
    sluice_sequence *sequence = NULL;
    SL_TRY(start(engine, common, &shortest, &sequence, error));

    sl_lines *lines = NULL;
    SL_TRY(sl_lines_open(&lines, error));
    sluice_status status = converse(sequence, lines, error);
    sl_lines_close(lines);
    return status;
}

static sluice_status run(const sl_common *common, sluice_error *error) {
    bool has_prompt = settings.prompt || settings.file;
    if (settings.prompt && settings.file)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "give the prompt with -p or with -f, not both");
    if (settings.raw && !has_prompt)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--raw needs a prompt, from -p or -f");
    if (settings.raw && (settings.system || settings.thinking))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "--raw skips the chat template, so --system, --think and --no-think "
                       "cannot apply");
    return sl_with_engine(common, has_prompt ? run_prompt : run_chat, error);
}

const sl_command sl_run_command = {
    .name = "run",
    .summary = "answer a prompt, or chat in the terminal",
    .usage = "MODEL [-p TEXT | -f FILE] [OPTIONS]",
    .details =
        "Streams the model's answer to a prompt. Without one it is a chat, in which each line of\n"
        "standard input is a turn. Sampling and thinking default to what the model recommends.\n",
    .options = OPTIONS,
    .speculates = true,
    .run = run,
};
