/* sluice tokenize: text or a chat to token ids. Needs only the vocabulary of a model. */
#include "cli/input.h"
#include "cli/load.h"
#include "cli/output.h"

#include "base/sizes.h"
#include "server/openai/messages.h"
#include "text/slice.h"
#include "text/tools.h"

static const char STANDARD_INPUT[] = "-";

static struct {
    bool no_special, chat;
    int thinking, preserve;
    const char *tools, *effort;
} settings;

static const sl_option OPTIONS[] = {
    {0, "no-special", NULL, "treat markers such as <|im_start|> as plain text", SL_OPT_FLAG, 0,
     &settings.no_special},
    {0, "chat", NULL, "read messages and apply the chat template", SL_OPT_FLAG, 0, &settings.chat},
    SL_THINK_OPTION(&settings.thinking),
    SL_NO_THINK_OPTION(&settings.thinking),
    {0, "tools", "FILE", "a JSON array of tools, as in OpenAI's API", SL_OPT_TEXT, 0,
     &settings.tools},
    {0, "reasoning-effort", "LEVEL", "low, medium or xhigh, for Qwen3.8", SL_OPT_TEXT, 0,
     &settings.effort},
    {0, "preserve-thinking", NULL, "keep the reasoning of earlier turns", SL_OPT_CHOICE,
     SL_PRESERVE_ON, &settings.preserve},
    {0, "no-preserve-thinking", NULL, "drop it", SL_OPT_CHOICE, SL_PRESERVE_OFF,
     &settings.preserve},
    {0}};

static sluice_status tokenize_text(const sl_tokenizer *tokenizer, sl_prompt *prompt,
                                   sluice_error *error) {
    SL_TRY(sl_read_bytes(STANDARD_INPUT, &prompt->text, error));
    sluice_status status = sl_tokenizer_encode(
        tokenizer, (sl_string){prompt->text.data, prompt->text.size},
        settings.no_special ? SL_MARKERS_AS_TEXT : SL_MARKERS_AS_TOKENS, &prompt->tokens, error);
    SL_TRY(sl_blame_file(STANDARD_INPUT, status, error));
    return sl_print_result(sl_json_of_tokens(prompt->tokens.ids, prompt->tokens.count), error);
}

/* The messages are read as the server reads a request's, so this is the prompt that it makes. */
static sluice_status render(const sl_chat *chat, sl_conversation conversation, json_t *array,
                            sl_prompt *prompt, sluice_error *error) {
    sl_request request = {.conversation = conversation};
    sl_openai_extras extras = {0};
    sl_reading reading = {.request = &request, .extras = &extras};
    sl_field body = {0}, messages = {.json = array, .parent = &body, .name = "messages"};
    sluice_status status = sl_read_messages(&reading, &messages, error);
    if (status == SLUICE_OK) status = sl_chat_render(chat, &request.conversation, prompt, error);
    sl_openai_extras_free(&extras);
    return sl_blame_file(STANDARD_INPUT, status, error);
}

static sluice_status read_effort(const sl_chat *chat, sl_effort *effort, sluice_error *error) {
    static const char *const names[] = {
        [SL_EFFORT_LOW] = "low", [SL_EFFORT_MEDIUM] = "medium", [SL_EFFORT_HIGH] = "xhigh"};
    if (chat->template != SL_TEMPLATE_QWEN38)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--reasoning-effort needs Qwen3.8's template");
    for (*effort = SL_EFFORT_LOW; *effort < SL_COUNT(names); ++*effort)
        if (strcmp(settings.effort, names[*effort]) == 0) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT,
                   "--reasoning-effort is low, medium or xhigh, not '%s'", settings.effort);
}

static sluice_status read_tools(json_t **tools, sluice_error *error) {
    SL_TRY(sl_read_json_array(settings.tools, tools, error));
    return sl_blame_file(settings.tools, sl_tools_check(*tools, error), error);
}

static sluice_status tokenize_chat(const sl_source *source, const sl_tokenizer *tokenizer,
                                   sl_prompt *prompt, sluice_error *error) {
    sl_chat chat;
    SL_TRY(sl_chat_init(&chat, source, tokenizer, error));
    if (chat.warning) sl_notice("%s", chat.warning);
    sl_conversation conversation = {.thinking =
                                        sl_thinks(&chat, (sluice_thinking)settings.thinking),
                                    .preserve_thinking = (sl_preserve)settings.preserve};
    if (settings.effort) SL_TRY(read_effort(&chat, &conversation.effort, error));
    json_t *tools = NULL, *array = NULL;
    sluice_status status = settings.tools ? read_tools(&tools, error) : SLUICE_OK;
    conversation.tools = tools;
    if (status == SLUICE_OK) status = sl_read_json_array(STANDARD_INPUT, &array, error);
    if (status == SLUICE_OK) status = render(&chat, conversation, array, prompt, error);
    json_decref(array);
    json_decref(tools);
    SL_TRY(status);
    return sl_print_result(json_pack("{s:s%, s:o}", "text", prompt->text.data, prompt->text.size,
                                     "tokens",
                                     sl_json_of_tokens(prompt->tokens.ids, prompt->tokens.count)),
                           error);
}

static sluice_status tokenize_with(const sl_source *source, sluice_error *error) {
    sl_tokenizer *tokenizer = NULL;
    SL_TRY(sl_tokenizer_open(source, &tokenizer, error));
    sl_prompt prompt = {0};
    sluice_status status = settings.chat ? tokenize_chat(source, tokenizer, &prompt, error)
                                         : tokenize_text(tokenizer, &prompt, error);
    sl_prompt_free(&prompt);
    sl_tokenizer_close(tokenizer);
    return status;
}

static sluice_status run(const sl_common *common, sluice_error *error) {
    if (!settings.chat &&
        (settings.thinking || settings.preserve || settings.tools || settings.effort))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the options on thinking and tools need --chat");
    if (settings.chat && settings.no_special)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "--no-special cannot apply to --chat, where markers in messages stay text");
    char path[PATH_MAX];
    SL_TRY(sl_locate_model(common->model, path, error));
    sl_source *source = NULL;
    SL_TRY(sl_source_open(path, &source, error));
    sluice_status status = tokenize_with(source, error);
    sl_source_close(source);
    return status;
}

const sl_command sl_tokenize_command = {
    .name = "tokenize",
    .summary = "turn standard input into token ids",
    .usage = "MODEL [OPTIONS] < INPUT",
    .details =
        "Prints the token ids of standard input as a JSON array. With --chat the input is a JSON\n"
        "array of {\"role\", \"content\"} messages, and the output is {\"text\", \"tokens\"}: "
        "the prompt\nthat opens the next reply.\n",
    .options = OPTIONS,
    .needs_no_engine = true,
    .run = run,
};
