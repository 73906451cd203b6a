/* sluice tokenize: text or a chat to token ids. Needs only the vocabulary of a model. */
#include "cli/input.h"
#include "cli/load.h"
#include "cli/output.h"

#include <stdlib.h>

static const char STANDARD_INPUT[] = "-";

static struct {
    bool no_special, chat;
    int thinking;
} settings;

static const sl_option OPTIONS[] = {
    {0, "no-special", NULL, "treat markers such as <|im_start|> as plain text", SL_OPT_FLAG, 0,
     &settings.no_special},
    {0, "chat", NULL, "read messages and apply the chat template", SL_OPT_FLAG, 0, &settings.chat},
    SL_THINK_OPTION(&settings.thinking),
    SL_NO_THINK_OPTION(&settings.thinking),
    {0}};

static sluice_status tokenize_text(const sl_tokenizer *tokenizer, sl_prompt *prompt,
                                   sluice_error *error) {
    SL_TRY(sl_read_bytes(STANDARD_INPUT, &prompt->text, error));
    sluice_status status = sl_tokenizer_encode(
        tokenizer, (sl_string){prompt->text.data, prompt->text.size},
        settings.no_special ? SL_MARKERS_AS_TEXT : SL_MARKERS_AS_TOKENS, &prompt->tokens, error);
    SL_TRY(sl_blame_file(STANDARD_INPUT, status, error));
    return sl_print_json(sl_json_of_tokens(prompt->tokens.ids, prompt->tokens.count), error);
}

static sl_string string_of(const json_t *json) {
    return (sl_string){json_string_value(json), json_string_length(json)};
}

/* A member that is not understood is refused, since the prompt would silently lack it. */
static sluice_status read_message(json_t *json, size_t index, sl_message *message,
                                  sluice_error *error) {
    const char *role = NULL;
    json_t *content = NULL, *reasoning = NULL;
    json_error_t why;
    if (json_unpack_ex(json, &why, JSON_STRICT, "{s:s, s:o, s?o}", "role", &role, "content",
                       &content, "reasoning_content", &reasoning) != 0)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "message %zu must have a role, content and at most reasoning_content (%s)",
                       index + 1, why.text);
    if (!json_is_string(content) ||
        (reasoning && !json_is_string(reasoning) && !json_is_null(reasoning)))
        return sl_fail(error, SLUICE_ERR_FORMAT, "the content of message %zu is not a string",
                       index + 1);
    message->content = string_of(content);
    message->reasoning = string_of(reasoning);
    return sl_role_named(role, index, &message->role, error);
}

static sluice_status render(const sl_chat *chat, const json_t *array, sl_prompt *prompt,
                            sluice_error *error) {
    size_t count = json_array_size(array);
    sl_message *messages = calloc(count + 1, sizeof *messages);
    sluice_status status = messages ? SLUICE_OK : sl_out_of_memory(error);
    for (size_t i = 0; i < count && status == SLUICE_OK; i++)
        status = read_message(json_array_get(array, i), i, &messages[i], error);
    bool thinks = sl_thinks(chat, (sluice_thinking)settings.thinking);
    sl_conversation conversation = {messages, count, .thinking = thinks};
    if (status == SLUICE_OK) status = sl_chat_render(chat, &conversation, prompt, error);
    free(messages);
    return status;
}

static sluice_status tokenize_chat(const sl_source *source, const sl_tokenizer *tokenizer,
                                   sl_prompt *prompt, sluice_error *error) {
    sl_chat chat;
    SL_TRY(sl_chat_init(&chat, source, tokenizer, error));
    if (chat.warning) sl_notice("%s", chat.warning);
    json_t *array = NULL;
    SL_TRY(sl_read_json_array(STANDARD_INPUT, &array, error));
    sluice_status status = render(&chat, array, prompt, error);
    json_decref(array);
    SL_TRY(sl_blame_file(STANDARD_INPUT, status, error));
    return sl_print_json(json_pack("{s:s%, s:o}", "text", prompt->text.data, prompt->text.size,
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
    if (settings.thinking && !settings.chat)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "--think and --no-think need --chat");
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
