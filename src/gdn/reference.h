/* The mixer as gdn.h states it, token by token in float64. Every kernel answers to this. */
#ifndef GDN_REFERENCE_H
#define GDN_REFERENCE_H

#include "gdn.h"

/* Runs one sequence from position 0 over the batch's rows (its slots, positions and `out` are not
 * used), in host memory. `out` is [rows][value_heads * value_width], and `state` receives
 * [value_heads][value_width][key_width]. */
void gdn_reference(const gdn_mixer *mixer, const gdn_batch *batch, double *out, double *state);

#endif
