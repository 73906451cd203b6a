/* POST /tokenize, with the members of llama.cpp's server. */
#ifndef SL_SERVER_TOKENIZE_H
#define SL_SERVER_TOKENIZE_H

#include "server/call.h"

/* Takes over the call. */
void sl_tokenize_start(sl_call *call);

#endif
