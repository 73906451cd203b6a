/* GDN_CHECK_VALUES: checks what a call's arrays hold, on copies in host memory. */
#ifndef GDN_VALUES_H
#define GDN_VALUES_H

#include "gdn/devices.h"

gdn_status gdn_check_values(const gdn_call *call, const gdn_device_ops *ops,
                            const gdn_context *context);

#endif
