/* The operations of gdn.h on one sequence, as plainly as they are stated there and sharing no code
 * with the kernels. Every kernel answers to this.
 *
 * All arrays are in host memory, and the inputs' rows are GDN_F32. The `out` members of the rule
 * and the mixer are not used. `state`, [value_heads][value_width][key_width], is read and written;
 * `out` is [rows][value_heads][value_width]. `past` holds the GDN_CONV_TAPS - 1 rows of channels
 * before the first, oldest first, or is NULL for zeros. Each returns false if memory runs out. */
#ifndef GDN_REFERENCE_H
#define GDN_REFERENCE_H

#include "gdn.h"

#include <stdbool.h>

typedef enum {
    GDN_FLOAT64,
    GDN_PLAIN_FP32 /* rounds every step: the error that fp32 itself brings */
} gdn_precision;

bool gdn_reference_rule(const gdn_shape *shape, const gdn_rule *rule, int rows,
                        gdn_precision precision, double *state, double *out);

bool gdn_reference_mixer(const gdn_shape *shape, const gdn_mixer *mixer, const float *past,
                         int rows, gdn_precision precision, double *state, double *out);

/* Here `out` is [rows][channels]. */
void gdn_reference_convolve(const gdn_shape *shape, const gdn_mixer *mixer, const float *past,
                            int rows, gdn_precision precision, double *out);

#endif
