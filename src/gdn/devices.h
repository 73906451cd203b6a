/* What each device implements. */
#ifndef GDN_DEVICES_H
#define GDN_DEVICES_H

#include "gdn/call.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Records the message for gdn_last_error() and returns `status`. */
gdn_status gdn_fail(gdn_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

typedef struct {
    /* For the delta rule or the mixer; `kernel` is not GDN_KERNEL_AUTO. */
    size_t (*workspace_bytes)(const gdn_shape *shape, gdn_kernel kernel, int sequences, int rows);
    /* The delta rule, or the mixer when the call has `conv`. */
    gdn_status (*advance)(const gdn_call *call, const gdn_context *context);
    gdn_status (*convolve)(const gdn_call *call, const gdn_context *context);
    gdn_status (*gated_norm)(const gdn_call *call, const gdn_context *context);
    gdn_status (*keep)(const gdn_call *call, const int32_t *kept, const gdn_context *context);
    /* For GDN_CHECK_VALUES: waits for the stream, and copies an array to the host. */
    gdn_status (*read)(void *to, const void *from, size_t bytes, const gdn_context *context);
} gdn_device_ops;

const gdn_device_ops *gdn_cpu_ops(void);
const gdn_device_ops *gdn_cuda_ops(void);

#ifdef __cplusplus
}
#endif
#endif
