/* From a caller's request to the tokens and settings of a reply. Needs no device. */
#ifndef SL_ENGINE_REQUEST_H
#define SL_ENGINE_REQUEST_H

#include "engine/checkpoint.h"
#include "text/stream.h"

/* A checked request that borrows nothing. A zeroed one is empty. */
typedef struct {
    sl_tokens prompt;
    sl_sampling sampling;
    sl_stream *stream; /* holds the stop strings */
    int max_tokens;    /* 0 is no cap */
    bool ignore_end;
} sl_job;

/* `continues` says that the prompt follows an earlier reply. On failure `*job` is zeroed. */
sluice_status sl_job_make(const sl_checkpoint *checkpoint, const sluice_request *request,
                          bool continues, sl_job *job, sluice_error *error);
void sl_job_free(sl_job *job);

/* Fails for the first id that is no token of the model. */
sluice_status sl_check_tokens(const sl_checkpoint *checkpoint, const int32_t *ids, size_t count,
                              sluice_error *error);

bool sl_thinks(const sl_chat *chat, sluice_thinking thinking);

/* What sluice_default_sampling gives. */
sluice_sampling sl_default_sampling(const sl_checkpoint *checkpoint, bool is_chat,
                                    sluice_thinking thinking);

/* Reads "system", "user" or "assistant". `index` is the message's, for the error. */
sluice_status sl_role_named(const char *name, size_t index, sl_role *role, sluice_error *error);

#endif
