/* A request that generates, from its body to the last byte of its reply. */
#ifndef SL_SERVER_GENERATION_H
#define SL_SERVER_GENERATION_H

#include "server/call.h"

/* A stream whose client is further behind than this and its largest write is dropped. */
enum { SL_MAX_BACKLOG_BYTES = 4 << 20 };

/* Takes over the call. */
void sl_generation_start(sl_call *call, const sl_translator *translator);

#endif
