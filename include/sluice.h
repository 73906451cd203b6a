/* libsluice: runs Qwen's hybrid Gated DeltaNet models on a GPU or a CPU.
 *
 * An engine is a model loaded on a device. A sequence is one text or conversation on an engine:
 * give it a prompt, then pull the reply from it a piece at a time. To cancel, stop pulling.
 * A scheduler is for many requests: it runs them in batches, and reuses what their prompts share.
 *
 * Structs:  set `size` to sizeof the struct and zero what you do not use. Later versions only add
 *           members at the end, so a program keeps working with a newer library. A member that an
 *           older library does not know must be zero, or the call is refused.
 * Enums:    later versions may add values. Any status but SLUICE_OK is a failure, and any finish
 *           but SLUICE_UNFINISHED ends a reply.
 * Errors:   a call that fails returns its status and fills `error`, which may be NULL. The
 *           library never prints and never exits.
 * Memory:   what a call is given is needed only until it returns.
 * Threads:  calls on one engine, its sequences and its scheduler must not overlap. Engines are
 *           independent.
 * Text:     UTF-8.
 * Replies:  the same seed, settings and prompt give the same reply on the same device, with any
 *           speculation or none. On the CPU, and on a GPU with `deterministic`, that also holds
 *           whatever else the engine runs or has cached. */
#ifndef SLUICE_H
#define SLUICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SLUICE_API __attribute__((visibility("default")))

typedef enum {
    SLUICE_OK = 0,
    SLUICE_ERR_ARGUMENT = 1,    /* the caller passed something that cannot be right */
    SLUICE_ERR_IO = 2,          /* a file could not be read or written */
    SLUICE_ERR_FORMAT = 3,      /* a file is damaged, or is not what it should be */
    SLUICE_ERR_UNSUPPORTED = 4, /* a sound file or request that this version cannot run */
    SLUICE_ERR_MEMORY = 5,      /* too little host or device memory */
    SLUICE_ERR_CONTEXT = 6,     /* the tokens do not fit the context */
    SLUICE_ERR_DEVICE = 7,      /* the GPU is missing or has failed */
    SLUICE_ERR_NUMERIC = 8,     /* the model produced a value that is not finite */
    SLUICE_ERR_CANCELLED = 9,   /* the caller asked to stop */
    SLUICE_ERR_BUSY = 10        /* the queue is full; try again later */
} sluice_status;

/* Filled by a call that fails. The message is one line that names the cause. Never grows. */
typedef struct {
    sluice_status status;
    char message[1020];
} sluice_error;

/* The library's version, as "MAJOR.MINOR.PATCH". */
SLUICE_API const char *sluice_version(void);

/* Engines */

typedef struct sluice_engine sluice_engine;

enum { SLUICE_DRAFT_OFF = -1, SLUICE_DRAFT_AUTO = 0, SLUICE_DRAFT_MAX = 15 };

typedef struct {
    size_t size;
    const char *device; /* "cpu", "cuda" or "cuda:N"; NULL or "auto" takes a usable GPU if any */
    const char *simd;   /* forces the CPU and a set of its kernels; NULL takes the best */
    int threads;        /* on the CPU; 0 takes one per usable core */
    int context;        /* most tokens in a sequence; 0 takes up to 32,768, as memory allows */
    int sequences;      /* open at once; 0 is 1. Between them they hold `context` tokens */
    int kv_bits;        /* of a cached key or value: 16, or 8 for about half the memory; 0 is 16 */

    /* Called with `user`, and only while opening, except that a scheduler with a `cache_dir` also
     * logs that folder's faults as it steps and closes. Either may be NULL. */
    void (*log)(void *user, const char *line);               /* the memory plan, and warnings */
    bool (*progress)(void *user, size_t done, size_t total); /* bytes loaded; false cancels */
    void *user;

    /* For measuring and cross-checking GDN layers; the defaults are the fastest. */
    const char *gdn_kernel; /* "naive", "recurrent" or "chunked" for every token; NULL is "auto" */
    bool no_fuse;           /* runs the convolution, the delta rule and the norm separately */

    /* For a scheduler only. There 0 takes what suits the device and its free memory, for these
     * and for `context` and `sequences` too. */
    int64_t pool_tokens; /* of KV cache, for all requests and the prefix cache; `context` or more */
    int64_t snapshot_bytes; /* for the prefix cache's GDN states; negative for none */

    /* Without this a GPU reads short prompts sooner, by summing in an order that depends on the
     * whole pass. A reply can then depend on what else is read with its prompt, or was cached. */
    bool deterministic;

    /* Speculation drafts the next few tokens and checks them in one step. It changes only the
     * speed. An automatic length follows measured acceptance and cost, down to none. */
    int draft_tokens; /* SLUICE_DRAFT_AUTO, SLUICE_DRAFT_OFF, or 1 to SLUICE_DRAFT_MAX to fix it */
    /* "mtp" (the model's own layer), "dflash" or "lookup" (of repeated text). NULL or "auto" takes
     * DFlash if it is given, or else MTP if the model has it, and lookup besides. */
    const char *drafter;
    const char *draft_model; /* the path of a DFlash model that was made for this one, or NULL */

    /* For a scheduler only: a folder where the prefix cache outlasts it, or NULL. The folder is
     * made if need be; it must be this user's, not writable by others, and not in use. */
    const char *cache_dir;
    int64_t cache_bytes; /* the most that its files may take; 0 is 16 GiB */
} sluice_options;

/* Loads a GGUF file (or the first of a split set) or a Hugging Face folder. All device memory is
 * planned, checked and taken here. `options` may be NULL. The files must not change until
 * sluice_close. */
SLUICE_API sluice_status sluice_open(const char *path, const sluice_options *options,
                                     sluice_engine **engine, sluice_error *error);

/* Also closes the sequences that are still open. NULL is allowed. */
SLUICE_API void sluice_close(sluice_engine *engine);

/* The most tokens that a sequence can hold, prompts and replies together. */
SLUICE_API int sluice_context(const sluice_engine *engine);

/* The token ids of `length` bytes of text. With `special`, markers such as <|im_start|> become
 * their own tokens; without, they are text like any other. Release `*tokens` with free(). */
SLUICE_API sluice_status sluice_tokenize(sluice_engine *engine, const char *text, size_t length,
                                         bool special, int32_t **tokens, size_t *count,
                                         sluice_error *error);

/* Requests */

/* Whether the model reasons before it answers a chat. */
typedef enum {
    SLUICE_THINK_DEFAULT = 0, /* as the model's template has it */
    SLUICE_THINK_ON = 1,
    SLUICE_THINK_OFF = 2
} sluice_thinking;

/* How a token is drawn: penalties, then temperature, top_k, top_p and min_p in that order. Zero is
 * not the default here: start from sluice_default_sampling. */
typedef struct {
    size_t size;
    float temperature;        /* 0 to 100; 0 takes the best token */
    int top_k;                /* keeps this many of the best tokens; 0 keeps all */
    float top_p;              /* keeps the fewest best with this share of the weight; (0, 1] */
    float min_p;              /* drops tokens below this fraction of the best weight; [0, 1] */
    float presence_penalty;   /* taken from the logit of a token that the reply has used */
    float frequency_penalty;  /* the same for each use; both are from -100 to 100 */
    float repetition_penalty; /* scales the logits of all tokens so far; 0.01 to 100; 1 is none */
    uint64_t seed;
} sluice_sampling;

typedef struct {
    size_t size;
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} sluice_message;

/* A prompt is either `messages`, which go through the model's chat template, or `tokens`. */
typedef struct {
    size_t size;
    const sluice_message *messages;
    size_t message_count;
    const int32_t *tokens;
    size_t token_count;

    sluice_thinking thinking;        /* for messages */
    int max_tokens;                  /* of the reply; 0 is no cap */
    bool ignore_end;                 /* go on past the model's end tokens */
    const sluice_sampling *sampling; /* NULL takes sluice_default_sampling */
    const char *const *stops;        /* the reply ends before the first of these texts */
    size_t stop_count;
} sluice_request;

/* Fills `sampling`, whose `size` is set, with what the model recommends for `request` and with a
 * fresh seed. Of the request it heeds only `thinking` and whether there are messages: a prompt of
 * tokens gets no penalties. */
SLUICE_API sluice_status sluice_default_sampling(const sluice_engine *engine,
                                                 const sluice_request *request,
                                                 sluice_sampling *sampling, sluice_error *error);

/* Sequences */

typedef struct sluice_sequence sluice_sequence;

/* Starts an empty sequence. SLUICE_ERR_MEMORY when `sequences` are open already. A sequence's
 * replies do not depend on what the others do. */
SLUICE_API sluice_status sluice_sequence_open(sluice_engine *engine, sluice_sequence **sequence,
                                              sluice_error *error);

/* NULL is allowed. */
SLUICE_API void sluice_sequence_close(sluice_sequence *sequence);

/* Adds a prompt after all that the sequence holds, and starts its reply; a reply in progress ends
 * where it stands, and an end token is not kept. So the next turn of a chat passes one message,
 * the user's, and nothing is read twice. The work is left to sluice_next. A refused request
 * changes nothing. */
SLUICE_API sluice_status sluice_prompt(sluice_sequence *sequence, const sluice_request *request,
                                       sluice_error *error);

typedef enum {
    SLUICE_UNFINISHED = 0,
    SLUICE_FINISH_END = 1,    /* the model gave an end token */
    SLUICE_FINISH_STOP = 2,   /* one of `stops` appeared */
    SLUICE_FINISH_LENGTH = 3, /* the reply reached `max_tokens` */
    SLUICE_FINISH_CONTEXT = 4 /* there is no room for another token */
} sluice_finish;

typedef struct {
    size_t size;
    const char *text; /* whole characters, if any, then a NUL; valid until the next call */
    size_t length;    /* of `text`, in bytes */
    int32_t token;    /* the token drawn, an end token too; -1 when the piece has none */
    int prompt_read, prompt_tokens; /* progress through this request's prompt */
    sluice_finish finish;           /* other than SLUICE_UNFINISHED on a reply's last piece */
    int64_t prompt_cached;          /* tokens of the prompt that a scheduler did not have to read */
    int drafted, accepted; /* so far in this reply: drafts that were checked, and that it kept */
} sluice_piece;

/* Does one short step, reading part of the prompt or giving a token, and fills `piece`, whose
 * `size` is set. Call it until `finish` says why the reply ended. A step that fails leaves the
 * sequence empty. */
SLUICE_API sluice_status sluice_next(sluice_sequence *sequence, sluice_piece *piece,
                                     sluice_error *error);

/* Schedulers */

typedef struct sluice_scheduler sluice_scheduler;

/* Loads a model as sluice_open does, for up to `sequences` requests at a time. */
SLUICE_API sluice_status sluice_scheduler_open(const char *path, const sluice_options *options,
                                               sluice_scheduler **scheduler, sluice_error *error);

/* Cancels the requests that are left, and writes to the `cache_dir` for up to 10 seconds. NULL is
 * allowed. */
SLUICE_API void sluice_scheduler_close(sluice_scheduler *scheduler);

/* For sluice_context, sluice_tokenize and sluice_default_sampling. It opens no sequences, and
 * closes with the scheduler. */
SLUICE_API sluice_engine *sluice_scheduler_engine(sluice_scheduler *scheduler);

/* Gets a piece for each token of a reply. A request's last call has either a `finish`, or a
 * `failure` (otherwise NULL) and an empty piece. Returning false ends the request there, with no
 * further call. It may not submit, cancel, step or close. This piece's `size` is the library's. */
typedef bool sluice_receiver(void *user, const sluice_piece *piece, const sluice_error *failure);

/* Queues a request, whose prompt is a whole conversation or text. `ticket` may be NULL.
 * SLUICE_ERR_BUSY when `sequences` + 1,024 requests are pending; the receiver of a refused request
 * is never called. */
SLUICE_API sluice_status sluice_scheduler_submit(sluice_scheduler *scheduler,
                                                 const sluice_request *request,
                                                 sluice_receiver *receive, void *user,
                                                 uint64_t *ticket, sluice_error *error);

/* Ends a request at once with SLUICE_ERR_CANCELLED, unless it has ended already. */
SLUICE_API sluice_status sluice_scheduler_cancel(sluice_scheduler *scheduler, uint64_t ticket,
                                                 sluice_error *error);

/* How many requests have yet to end, running or waiting. */
SLUICE_API int sluice_scheduler_pending(const sluice_scheduler *scheduler);

/* Whether a step has work to do: requests, or the prompts of ended ones to write to `cache_dir`. */
SLUICE_API bool sluice_scheduler_busy(const sluice_scheduler *scheduler);

/* Draws one or more tokens for each reply in progress, and reads a part of the waiting prompts. A
 * request's own failure goes only to its receiver; the device's also ends the step. */
SLUICE_API sluice_status sluice_scheduler_step(sluice_scheduler *scheduler, sluice_error *error);

#ifdef __cplusplus
}
#endif
#endif
