/* Checks a caller's structs and gathers them into a gdn_call. No array is read. A context,
 * which outlives its checks, and the shape of gdn_check_shape must have been through GDN_ADOPT. */
#ifndef GDN_ARGUMENTS_H
#define GDN_ARGUMENTS_H

#include "gdn/call.h"

/* The parts of a pool that an operation works on. */
enum { GDN_STATES = 1, GDN_HISTORY = 2 };

gdn_status gdn_check_shape(const gdn_shape *shape);
gdn_status gdn_check_counts(int sequences, int rows);
gdn_status gdn_check_workspace(const gdn_context *context, size_t needed);

/* Each of these adds a part to the call, and clears `tuned` if that part is not. A call begins with
 * its shape and context, and then its batch, which the rest need. */
gdn_status gdn_begin_call(gdn_call *call, const gdn_shape *shape, const gdn_context *context);
gdn_status gdn_take_batch(gdn_call *call, const gdn_batch *batch);
gdn_status gdn_take_pool(gdn_call *call, const gdn_pool *pool, unsigned parts);
gdn_status gdn_take_rule(gdn_call *call, const gdn_rule *rule);
gdn_status gdn_take_mixer(gdn_call *call, const gdn_mixer *mixer);
gdn_status gdn_take_convolution(gdn_call *call, const gdn_mixer *mixer, const gdn_rows *out);
gdn_status gdn_take_gated_norm(gdn_call *call, const gdn_mixer *mixer, const gdn_rows *o);
gdn_status gdn_take_kept(gdn_call *call, const int32_t *kept, const gdn_pool *pool);

#endif
