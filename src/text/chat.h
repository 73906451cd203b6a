/* Qwen's chat templates: a conversation becomes the prompt that opens the next reply. */
#ifndef SL_TEXT_CHAT_H
#define SL_TEXT_CHAT_H

#include "base/buffer.h"
#include "text/tokenizer.h"

typedef enum { SL_ROLE_SYSTEM, SL_ROLE_USER, SL_ROLE_ASSISTANT } sl_role;

typedef struct {
    sl_role role;
    sl_string content;
    /* An assistant's thinking. With `data` NULL it is looked for in `content`, before </think>. */
    sl_string reasoning;
} sl_message;

typedef enum {
    SL_TEMPLATE_QWEN3, /* when thinking, the model writes <think> itself */
    SL_TEMPLATE_QWEN35 /* also Qwen3.6; when thinking, the prompt ends with "<think>\n" */
} sl_template;

typedef struct {
    const sl_tokenizer *tokenizer; /* borrowed */
    sl_template template;
    bool thinks_by_default;
    bool is_release_35;  /* known to be Qwen3.5 itself, and not a later release with its format */
    const char *warning; /* NULL, or a line for the user: the template was missing or unknown */
} sl_chat;

/* A prompt as text and as tokens. A zeroed prompt is empty and ready. */
typedef struct {
    sl_buffer text;
    sl_tokens tokens;
} sl_prompt;

void sl_prompt_free(sl_prompt *prompt);

/* Chooses the template by looking at the model's own. `chat` needs no release. */
sluice_status sl_chat_init(sl_chat *chat, const sl_source *source, const sl_tokenizer *tokenizer,
                           sluice_error *error);

/* Replaces `prompt` with the conversation and the opening of a reply. Markers spelled out inside
 * a message stay text. */
sluice_status sl_chat_render(const sl_chat *chat, const sl_message *messages, size_t count,
                             bool thinking, sl_prompt *prompt, sluice_error *error);

/* For a sequence that has just generated a reply and has not been fed its end token: replaces
 * `prompt` with what closes that reply, adds a user's turn and opens the next reply. */
sluice_status sl_chat_continue(const sl_chat *chat, sl_string user_content, bool thinking,
                               sl_prompt *prompt, sluice_error *error);

#endif
