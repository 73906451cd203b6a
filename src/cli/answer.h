/* Shows one reply: streamed as text with its statistics, or whole as JSON. */
#ifndef SL_CLI_ANSWER_H
#define SL_CLI_ANSWER_H

#include "engine/sequence.h"

/* `request->sampling` must be set. Ctrl-C shows what there is and gives SLUICE_ERR_CANCELLED. */
sluice_status sl_answer(sluice_sequence *sequence, const sluice_request *request, bool json,
                        sluice_error *error);

#endif
