/* Which kernel serves a call. This is arithmetic on the host, and needs no GPU. */
#ifndef GDN_SELECT_H
#define GDN_SELECT_H

#include "gdn/call.h"

/* From how many rows a sequence the chunked kernel beats the recurrent one. While every head has a
 * multiprocessor to itself, the recurrent kernel stays ahead for longer. */
enum { GDN_FEW_HEADS = 132, GDN_CROSSOVER_FEW_HEADS = 40, GDN_CROSSOVER_MANY_HEADS = 20 };

static inline bool gdn_has_tuned_widths(const gdn_shape *shape) {
    return shape->key_width == GDN_TUNED_WIDTH && shape->value_width == GDN_TUNED_WIDTH;
}

/* Sets the call's kernel from its shape, counts, log, flags and `tuned`, or refuses the context's.
 */
gdn_status gdn_select_kernel(gdn_call *call, const gdn_context *context);

/* Whether `kernel` might be chosen for a call like this one, or one that is smaller or unaligned.
 * The call's own kernel is already selected. */
bool gdn_might_select(const gdn_call *call, const gdn_context *context, gdn_kernel kernel);

#endif
