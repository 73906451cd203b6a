/* From a caller's request to the tokens and settings of a reply. Needs no device. */
#ifndef SL_ENGINE_REQUEST_H
#define SL_ENGINE_REQUEST_H

#include "engine/checkpoint.h"
#include "engine/constraint.h"
#include "text/stream.h"

/* Zeroed, there is none. */
typedef struct {
    int budget;          /* tokens of reasoning before `closing` is forced */
    int32_t open, close; /* the markers */
    bool opened;         /* by the prompt */
    int32_t call_start, call_end;
    int call_grace; /* tokens past the budget that a tool call in progress may take */
    sl_tokens closing;
} sl_reasoning_limit;

/* A checked request that borrows nothing. A zeroed one is empty. */
typedef struct {
    sl_tokens prompt;
    sl_sampling sampling;
    sl_stream *stream; /* holds the stop strings; a scheduler's job may do without */
    int max_tokens;    /* 0 is no cap */
    bool ignore_end;

    /* Heeded by the scheduler alone. */
    sl_tokens boundaries; /* rising indices in `prompt`: where each message begins, and the reply */
    bool logprobs;
    int top_logprobs;             /* up to SL_MAX_TOP_LOGPROBS */
    sl_reasoning_limit reasoning; /* set by sl_job_limit_reasoning */
    sl_constraint constraint;
} sl_job;

/* `continues` says that the prompt follows an earlier reply. On failure `*job` is zeroed. */
sluice_status sl_job_make(const sl_checkpoint *checkpoint, const sluice_request *request,
                          bool continues, sl_job *job, sluice_error *error);
void sl_job_free(sl_job *job);

/* Two ways to give a job its prompt: ids, which are checked, or a rendered chat, which is freed. */
sluice_status sl_job_copy_prompt(const sl_checkpoint *checkpoint, const int32_t *ids, size_t count,
                                 sl_job *job, sluice_error *error);
void sl_job_adopt_prompt(sl_job *job, sl_prompt *prompt);

/* Once the reply has reasoned for `budget` tokens, its thinking block is closed for it, though a
 * tool call in progress may end first. The job has its prompt. A model without thinking markers
 * needs no limit and gets none. */
sluice_status sl_job_limit_reasoning(const sl_checkpoint *checkpoint, sl_job *job, int budget,
                                     sluice_error *error);

/* SLUICE_ERR_CONTEXT, with both counts, unless the prompt leaves room for a token of reply. */
sluice_status sl_job_fits(const sl_job *job, int context, sluice_error *error);

static inline bool sl_job_ends_at(const sl_checkpoint *checkpoint, const sl_job *job,
                                  int32_t token) {
    return !job->ignore_end && sl_tokenizer_ends_reply(checkpoint->tokenizer, token);
}

/* Takes the reply's token number `drawn`, from 1: replaces `text` with what has become final, and
 * says whether the reply ends here. `has_room` is for another token. */
sluice_status sl_job_take_token(const sl_checkpoint *checkpoint, const sl_job *job, int32_t token,
                                int drawn, bool has_room, sl_buffer *text, sluice_finish *finish,
                                sluice_error *error);

/* Fails for the first id that is no token of the model. */
sluice_status sl_check_tokens(const sl_checkpoint *checkpoint, const int32_t *ids, size_t count,
                              sluice_error *error);

bool sl_thinks(const sl_chat *chat, sluice_thinking thinking);

/* What sluice_default_sampling gives. */
sluice_sampling sl_default_sampling(const sl_checkpoint *checkpoint, bool is_chat,
                                    sluice_thinking thinking);

#endif
