/* A request that is read and rendered like any other, only to learn its prompt's length. */
#ifndef SL_SERVER_COUNTING_H
#define SL_SERVER_COUNTING_H

#include "server/call.h"

/* Takes over the call. The route has `describe_count`. */
void sl_counting_start(sl_call *call, const sl_route *route);

#endif
