/* Between the server and an API. A dialect turns a body into the one internal request, and the one
 * stream of reply events into its own JSON. It knows nothing of sockets, threads or the engine. */
#ifndef SL_SERVER_DIALECT_H
#define SL_SERVER_DIALECT_H

#include "engine/checkpoint.h"
#include "engine/logprobs.h"
#include "text/grammar/grammar.h"
#include "text/reply_parser.h"

/* Begins the opaque string in which an API hands reasoning to its client; the text follows as it
 * is. So any replica can render that turn again. Clients save these, and every release must read
 * this version. */
#define SL_REASONING_MARK "sluice:1:"

/* The model on offer. It never changes. */
typedef struct {
    const sl_checkpoint *checkpoint;
    const char *name;          /* UTF-8 */
    int context;               /* most tokens in a prompt and its reply */
    sluice_thinking thinking;  /* for a request that does not say */
    int64_t started;           /* seconds since 1970 */
    const sl_lexicon *lexicon; /* of the checkpoint's tokenizer */
} sl_served;

/* Requests */

typedef enum {
    SL_INPUT_CONVERSATION,
    SL_INPUT_TEXT, /* continued as it is, with its markers as tokens */
    SL_INPUT_TOKENS
} sl_input;

/* What the reply's answer must be, unless the reply is calls. Reasoning is always free. */
typedef enum { SL_FORMAT_TEXT, SL_FORMAT_JSON_OBJECT, SL_FORMAT_JSON_SCHEMA } sl_format_kind;

typedef struct {
    sl_format_kind kind;
    const json_t *schema;  /* of SL_FORMAT_JSON_SCHEMA */
    bool strict;           /* what cannot be enforced in `schema` is refused, not passed over */
    sl_string description; /* of what the format is for; the model is shown it with the schema */
} sl_reply_format;

enum { SL_MAX_NOTICE_BYTES = 256 };

/* It borrows from the body and from the dialect's state. The server checks the ranges of sampling
 * and stops, the token ids, and that the prompt fits. */
typedef struct {
    sl_input input;
    sl_conversation conversation;
    sl_string text;
    const int32_t *tokens;
    size_t token_count;

    sluice_sampling sampling; /* start from sl_default_sampling */
    const char *const *stops;
    size_t stop_count;
    int max_tokens; /* 0 is no cap */
    bool limits_reasoning;
    int reasoning_budget; /* tokens, after which the thinking block is closed for the model */
    bool ignore_end;

    /* A tool's own strictness is "strict": true in its function. */
    sl_reply_format format;
    bool ignore_calls;   /* the prompt shows the tools, but nothing in the reply is a call */
    bool call_required;  /* the reply calls some tool */
    sl_string call_name; /* unless empty, a call is required, and of this tool */
    bool single_call;    /* the reply ends with its first call */

    bool logprobs;
    int top_logprobs; /* at most SL_MAX_TOP_LOGPROBS */
    bool stream;

    char notice[SL_MAX_NOTICE_BYTES]; /* for the log; see sl_request_pass_over */
} sl_request;

/* Has the log say that a part of the request went unused, such as ("the hosted tool", its name). A
 * request gets one line, without repeats, and what does not fit is left out. */
void sl_request_pass_over(sl_request *request, const char *what, sl_string name);

/* Replies */

enum { SL_REPLY_ID_DIGITS = 24 };

typedef struct {
    char text[SL_REPLY_ID_DIGITS + 1];
} sl_reply_id;

/* Random hexadecimal digits, which name a reply and its parts. */
sl_reply_id sl_fresh_reply_id(void);

typedef struct {
    sluice_finish reason;
    const char *stop;                      /* the string of SLUICE_FINISH_STOP */
    size_t calls;                          /* tool calls begun */
    size_t prompt_tokens, cached_tokens;   /* the cached are among the prompt's */
    size_t reply_tokens, reasoning_tokens; /* likewise; an end token counts */
} sl_summary;

/* The statuses that libevent does not name. */
enum {
    SL_HTTP_UNAUTHORIZED = 401,
    SL_HTTP_FORBIDDEN = 403,
    SL_HTTP_CLIENT_LEFT = 499,
    SL_HTTP_OVERLOADED = 529
};

typedef struct {
    int http_status;
    sluice_status cause; /* SLUICE_ERR_CONTEXT says that the prompt is too long */
    const char *message; /* UTF-8 */
} sl_failure;

/* A reply is START, then any number of LOGPROBS and PIECE, then FINISH. A stream can end in FAILURE
 * instead; a whole reply that fails is dropped, and `describe_failure` gives the body. */
typedef enum {
    SL_EVENT_START,
    SL_EVENT_LOGPROBS, /* if asked for: of each token but an end token, before that token's pieces
                        */
    SL_EVENT_PIECE,
    SL_EVENT_FINISH,
    SL_EVENT_FAILURE
} sl_event_kind;

/* What it points to is valid only during the call. */
typedef struct {
    sl_event_kind kind;
    union {
        size_t prompt_tokens; /* of START */
        struct {
            int32_t token;
            const sl_logprobs *logprobs;
        };
        const sl_piece *piece;
        const sl_summary *summary;
        const sl_failure *failure;
    };
} sl_event;

/* Routes */

/* How a route that generates translates. Calls for one request never overlap, but may come from
 * different threads. `state` is `state_size` bytes, zeroed at first. */
typedef struct {
    size_t state_size;

    /* Fills the zeroed `request`. `body` is an object, and lives as long as the request; its
     * strings may hold NUL. SLUICE_ERR_MEMORY is answered with status 503, and any other failure
     * with 400.
     */
    sluice_status (*read)(void *state, const sl_served *served, json_t *body, sl_request *request,
                          sluice_error *error);

    /* Frees what the request borrows from the state, once the prompt is made or refused. */
    void (*release_request)(void *state);

    /* Appends to the response's body: for a stream whole server-sent events, and otherwise one JSON
     * text by the end of FINISH. Sets `out->failed` when out of memory. */
    void (*write)(void *state, const sl_event *event, sl_buffer *out);

    /* Frees what the state holds, also after a `read` that failed or never ran. */
    void (*release)(void *state);

    /* NULL, or what appends to a silent stream in place of the dialect's `keep_alive`. */
    void (*keep_alive)(void *state, sl_buffer *out);
} sl_translator;

/* A POST with a translator, or else a GET that `answer` serves (NULL when out of memory). A path
 * that ends with '/' takes all paths below it, and `rest` is what follows, decoded and UTF-8. A
 * table of routes ends with one that has no path. */
typedef struct {
    const char *path;
    const sl_translator *translator;
    /* If set, the POST generates nothing, and this gives its answer from the prompt's length. */
    json_t *(*describe_count)(size_t prompt_tokens);
    json_t *(*answer)(const sl_served *served, const char *rest);
} sl_route;

typedef struct {
    const sl_route *routes;
    /* The body of a response that reports `failure`; NULL when out of memory. */
    json_t *(*describe_failure)(const sl_failure *failure);
    const char *keep_alive; /* what a silent stream is sent, such as ": keep-alive\n\n" */
    /* NULL, or a header that only its clients send. That decides a path that two dialects have. */
    const char *own_header;
    bool says_overloaded; /* a lack of room gives SL_HTTP_OVERLOADED, and not 503 */
} sl_dialect;

extern const sl_dialect sl_openai_dialect, sl_anthropic_dialect;

#endif
