/* sluice tokenize: text or a chat to token ids. Needs only the vocabulary of a model. */
#include "cli/input.h"
#include "cli/load.h"
#include "cli/output.h"

#include "base/sizes.h"
#include "text/slice.h"
#include "text/tools.h"

#include <stdlib.h>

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

static sluice_status read_calls(json_t *array, size_t index, sl_message *message,
                                sluice_error *error) {
    if (message->role != SL_ROLE_ASSISTANT || !json_is_array(array))
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "the tool_calls of message %zu must be an array, and an assistant's",
                       index + 1);
    sl_tool_call *calls = calloc(json_array_size(array) + 1, sizeof *calls);
    if (!calls) return sl_out_of_memory(error);
    message->calls = calls;
    message->call_count = json_array_size(array);
    for (size_t i = 0; i < message->call_count; i++) {
        sl_string *name = &calls[i].name, *arguments = &calls[i].arguments;
        if (json_unpack(json_array_get(array, i), "{s:{s:s%, s:s%}}", "function", "name",
                        &name->data, &name->size, "arguments", &arguments->data,
                        &arguments->size) != 0)
            return sl_fail(
                error, SLUICE_ERR_FORMAT,
                "call %zu in message %zu needs the strings function.name and function.arguments",
                i + 1, index + 1);
    }
    return SLUICE_OK;
}

static bool is_text_or_absent(const json_t *json) {
    return !json || json_is_null(json) || json_is_string(json);
}

/* A member that is not understood is refused, since the prompt would silently lack it. */
static sluice_status read_message(json_t *json, size_t index, sl_message *message,
                                  sluice_error *error) {
    const char *role = NULL;
    json_t *content = NULL, *reasoning = NULL, *calls = NULL, *call_id = NULL;
    json_error_t why;
    if (json_unpack_ex(json, &why, JSON_STRICT, "{s:s, s:o, s?o, s?o, s?o}", "role", &role,
                       "content", &content, "reasoning_content", &reasoning, "tool_calls", &calls,
                       "tool_call_id", &call_id) != 0)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "message %zu must have a role, content and at most reasoning_content, "
                       "tool_calls and tool_call_id (%s)",
                       index + 1, why.text);
    if (!is_text_or_absent(content) || !is_text_or_absent(reasoning))
        return sl_fail(error, SLUICE_ERR_FORMAT, "the content of message %zu is not a string",
                       index + 1);
    message->content = sl_string_of_json(content);
    if (json_is_string(reasoning)) message->reasoning = sl_string_of_json(reasoning);
    if (!sl_role_of_name(sl_string_of(role), &message->role))
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "message %zu has the role '%s'; it must be " SL_ROLE_NAMES, index + 1, role);
    return calls ? read_calls(calls, index, message, error) : SLUICE_OK;
}

static sluice_status render(const sl_chat *chat, sl_conversation conversation, const json_t *array,
                            sl_prompt *prompt, sluice_error *error) {
    size_t count = json_array_size(array);
    sl_message *messages = calloc(count + 1, sizeof *messages);
    if (!messages) return sl_out_of_memory(error);
    sluice_status status = SLUICE_OK;
    for (size_t i = 0; i < count && status == SLUICE_OK; i++)
        status = read_message(json_array_get(array, i), i, &messages[i], error);
    conversation.messages = messages;
    conversation.message_count = count;
    if (status == SLUICE_OK) status = sl_chat_render(chat, &conversation, prompt, error);
    for (size_t i = 0; i < count; i++) free((void *)messages[i].calls);
    free(messages);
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
    .run = run,
};
