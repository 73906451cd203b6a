/* From the internal request to the engine's job and the parser of its reply. On any thread. */
#ifndef SL_SERVER_PREPARE_H
#define SL_SERVER_PREPARE_H

#include "engine/request.h"
#include "server/dialect.h"

/* Fills the zeroed `job`, which the caller frees after a failure too. `parser` gives its pieces
 * to `sink`, and borrows the request's tools. */
sluice_status sl_prepare(const sl_served *served, const sl_request *request, sl_piece_sink *sink,
                         void *context, sl_job *job, sl_reply_parser **parser, sluice_error *error);

#endif
