/* What each device implements. Arguments have been checked, and the batch has rows. */
#ifndef GDN_DEVICES_H
#define GDN_DEVICES_H

#include "gdn.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GDN_L2_EPSILON 1e-6f
#define GDN_SOFTPLUS_LINEAR_FROM 20.0f /* beyond this, softplus(x) rounds to x */
enum { GDN_CUDA_WIDTH = 128 };

/* Records the message for gdn_last_error() and returns `status`. */
gdn_status gdn_fail(gdn_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

size_t gdn_cpu_prefill_workspace(const gdn_mixer *mixer, int sequences, int rows);
void gdn_cpu_decode(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                    const gdn_context *context);
void gdn_cpu_prefill(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                     const gdn_context *context);

size_t gdn_cuda_prefill_workspace(const gdn_mixer *mixer, int sequences, int rows);
gdn_status gdn_cuda_decode(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                           const gdn_context *context);
gdn_status gdn_cuda_prefill(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                            const gdn_context *context);

#ifdef __cplusplus
}
#endif
#endif
