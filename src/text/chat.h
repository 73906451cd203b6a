/* Qwen's chat templates: a conversation becomes the prompt that opens the next reply. Nothing here
 * changes an sl_chat or a conversation, so threads may share both. */
#ifndef SL_TEXT_CHAT_H
#define SL_TEXT_CHAT_H

#include <jansson.h>

#include "text/prompt.h"

typedef enum { SL_ROLE_SYSTEM, SL_ROLE_USER, SL_ROLE_ASSISTANT, SL_ROLE_TOOL } sl_role;

#define SL_ROLE_NAMES "system, developer, user, assistant or tool"
/* False for any other name. A developer's message is a system message. */
bool sl_role_of_name(sl_string name, sl_role *role);
const char *sl_role_name(sl_role role);

typedef struct {
    sl_string name;
    sl_string arguments; /* the text of a JSON object, or else shown as it is; empty for none */
} sl_tool_call;

typedef struct {
    sl_role role;
    sl_string content;
    /* An assistant's thinking. With `data` NULL it is looked for in `content`, before </think>. */
    sl_string reasoning;
    const sl_tool_call *calls; /* an assistant's */
    size_t call_count;
} sl_message;

/* How hard to think. Only Qwen3.8's template has levels; it calls the highest "xhigh". */
typedef enum { SL_EFFORT_DEFAULT, SL_EFFORT_LOW, SL_EFFORT_MEDIUM, SL_EFFORT_HIGH } sl_effort;

/* What becomes of the reasoning from before the user's last message: `preserve_thinking`. */
typedef enum { SL_PRESERVE_DEFAULT, SL_PRESERVE_ON, SL_PRESERVE_OFF } sl_preserve;

/* Everything is borrowed. */
typedef struct {
    const sl_message *messages;
    size_t message_count;
    /* NULL, or an array of {"type": "function", "function": {"name", "parameters", ...}}. The
     * prompt shows each as it is. */
    const json_t *tools;
    size_t deferred_tools; /* so many of the last are left out of it, for a message to show */
    sl_string note;        /* unless empty, a last paragraph for the first system turn; UTF-8 */
    bool thinking;
    sl_effort effort;
    sl_preserve preserve_thinking;
    bool continues; /* the last message is an assistant's, and the reply goes on from its end */
    int context;    /* if not 0, text with too many bytes to fit is refused before it is encoded */
} sl_conversation;

typedef enum {
    SL_TEMPLATE_QWEN3,  /* calls are JSON; when thinking, the model writes <think> itself */
    SL_TEMPLATE_QWEN35, /* calls are XML; when thinking, the prompt ends with "<think>\n" */
    SL_TEMPLATE_QWEN36, /* the same, but it spells True and None as JSON does */
    SL_TEMPLATE_QWEN38  /* also keeps earlier reasoning, and has levels of effort */
} sl_template;

typedef struct {
    const sl_tokenizer *tokenizer; /* borrowed */
    sl_template template;
    bool thinks_by_default;
    bool is_release_35;  /* known to be Qwen3.5 itself, and not a later release with its format */
    const char *warning; /* NULL, or a line for the user: the template was missing or unknown */
} sl_chat;

/* Chooses the template by looking at the model's own. `chat` needs no release. */
sluice_status sl_chat_init(sl_chat *chat, const sl_source *source, const sl_tokenizer *tokenizer,
                           sluice_error *error);

/* Replaces `prompt` with the conversation and the opening of a reply. Markers spelled out inside a
 * message or a tool stay text. A conversation with no clear meaning gives SLUICE_ERR_ARGUMENT and
 * names the message or the tool, counting from 1. */
sluice_status sl_chat_render(const sl_chat *chat, const sl_conversation *conversation,
                             sl_prompt *prompt, sluice_error *error);

/* For a sequence that has just generated a reply and has not been fed its end token: replaces
 * `prompt` with what closes that reply, adds a user's turn and opens the next reply. */
sluice_status sl_chat_continue(const sl_chat *chat, sl_string user_content, bool thinking,
                               sl_prompt *prompt, sluice_error *error);

#endif
