/* What a request that has been through the engine leaves behind: a log line, and its times. */
#ifndef SL_SERVER_RECORD_H
#define SL_SERVER_RECORD_H

#include "server/call.h"

/* `abandoned` is why the connection ended before the reply did, or NULL. */
void sl_record(const sl_call *call, const sl_job_run *run, const char *abandoned);

#endif
