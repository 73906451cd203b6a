#include "server/prepare.h"

#include "text/slice.h"

/* Those inside `json`, at any depth. */
static size_t count_values(json_t *json) {
    size_t count = json_array_size(json) + json_object_size(json);
    for (size_t i = 0; i < json_array_size(json); i++)
        count += count_values(json_array_get(json, i));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        count += count_values(json_object_iter_value(at));
    return count;
}

static sluice_status check_tool_values(const json_t *tools, sluice_error *error) {
    size_t count = count_values((json_t *)tools);
    if (count <= SL_MAX_TOOL_VALUES) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "the tools have %zu JSON values; the limit is %d",
                   count, SL_MAX_TOOL_VALUES);
}

static sluice_status render(const sl_served *served, const sl_request *request, sl_job *job,
                            sl_opening *opening, sluice_error *error) {
    sl_prompt prompt = {0};
    sl_buffer note = {0};
    sl_append(&note, request->conversation.note);
    sluice_status status = sl_describe_format(&request->format, &note, error);
    sl_conversation conversation = request->conversation;
    conversation.context = served->context;
    conversation.note = sl_string_of_buffer(&note);
    if (status == SLUICE_OK)
        status = sl_chat_render(&served->checkpoint->chat, &conversation, &prompt, error);
    sl_buffer_free(&note);
    *opening = prompt.opening;
    sl_job_adopt_prompt(job, &prompt);
    return status;
}

static sluice_status encode(const sl_served *served, sl_string text, sl_job *job,
                            sluice_error *error) {
    const sl_tokenizer *tokenizer = served->checkpoint->tokenizer;
    SL_TRY(sl_prompt_may_fit(sl_tokenizer_fewest(tokenizer, text), served->context, error));
    return sl_tokenizer_encode(tokenizer, text, SL_MARKERS_AS_TOKENS, &job->prompt, error);
}

static sluice_status make_prompt(const sl_served *served, const sl_request *request, sl_job *job,
                                 sl_opening *opening, sluice_error *error) {
    *opening = SL_OPENING_RAW;
    if (request->input == SL_INPUT_CONVERSATION)
        return render(served, request, job, opening, error);
    if (request->input == SL_INPUT_TEXT) return encode(served, request->text, job, error);
    return sl_job_copy_prompt(served->checkpoint, request->tokens, request->token_count, job,
                              error);
}

/* The job has the stop strings so as to end on the very token, and the parser to cut the text. */
static sluice_status take_settings(const sl_request *request, sl_job *job, sluice_error *error) {
    job->max_tokens = request->max_tokens;
    job->ignore_end = request->ignore_end;
    job->logprobs = request->logprobs;
    job->top_logprobs = request->top_logprobs;
    if (request->stop_count)
        SL_TRY(sl_stream_open(request->stops, request->stop_count, &job->stream, error));
    return sl_sampling_from(&request->sampling, &job->sampling, error);
}

sluice_status sl_prepare(const sl_served *served, const sl_request *request, sl_piece_sink *sink,
                         void *context, sl_job *job, sl_reply_parser **parser,
                         sluice_error *error) {
    const sl_checkpoint *checkpoint = served->checkpoint;
    sl_reply_parser_options options = {
        .tokenizer = checkpoint->tokenizer,
        .tools = sl_callable_tools(request),
        .stops = request->stops,
        .stop_count = request->stop_count,
        .sink = sink,
        .context = context,
    };
    SL_TRY(check_tool_values(request->conversation.tools, error));
    SL_TRY(take_settings(request, job, error));
    SL_TRY(make_prompt(served, request, job, &options.opening, error));
    if (!job->prompt.count) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the prompt is empty");
    SL_TRY(sl_job_fits(job, served->context, error));
    if (request->limits_reasoning)
        SL_TRY(sl_job_limit_reasoning(checkpoint, job, request->reasoning_budget, error));
    SL_TRY(sl_compile_demands(served, request, options.opening, &job->constraint, error));
    return sl_reply_parser_open(&options, parser, error);
}
