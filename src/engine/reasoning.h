/* Follows a reply's thinking block, to close it once it has spent its budget. */
#ifndef SL_ENGINE_REASONING_H
#define SL_ENGINE_REASONING_H

#include "engine/request.h"

typedef struct {
    const sl_reasoning_limit *limit;
    bool begun; /* the reply has a token */
    bool open, in_call;
    int spent, forced; /* tokens of reasoning, and of the limit's `closing` */
} sl_reasoning;

static inline sl_reasoning sl_reasoning_start(const sl_reasoning_limit *limit) {
    return (sl_reasoning){.limit = limit, .open = limit->opened};
}

/* What must come next in place of a draw, or SL_NO_TOKEN. */
int32_t sl_forced_token(const sl_reasoning *reasoning);

void sl_reasoning_follow(sl_reasoning *reasoning, int32_t token);

/* How many of the drafts can be verified: no draw before or after one of them would be forced. */
int sl_unforced_drafts(sl_reasoning reasoning, const int32_t *drafts, int count);

#endif
