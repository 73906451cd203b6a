/* From the internal request to the engine's job and the parser of its reply. On any thread. */
#ifndef SL_SERVER_PREPARE_H
#define SL_SERVER_PREPARE_H

#include "engine/request.h"
#include "server/demands.h"

/* Tools stay in memory as a tree until the reply ends. A tool has some fifty values. */
enum { SL_MAX_TOOL_VALUES = 1 << 16 };

/* Fills the zeroed `job`, which the caller frees after a failure too. `parser` gives its pieces
 * to `sink`, and borrows nothing of the request but its callable tools. */
sluice_status sl_prepare(const sl_served *served, const sl_request *request, sl_piece_sink *sink,
                         void *context, sl_job *job, sl_reply_parser **parser, sluice_error *error);

#endif
