/* JSON that clients send and Jansson refuses. */
#ifndef SL_SERVER_MEND_H
#define SL_SERVER_MEND_H

#include "base/buffer.h"

/* A byte order mark becomes white space, half a surrogate pair U+FFFD, and an integer beyond 64
 * bits a real number. Nothing moves, so the parser's positions still hold for the client. */
void sl_mend_json(sl_buffer *text);

#endif
