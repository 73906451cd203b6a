/* What Linux lets this process use. `root` is put before /proc and /sys, and is "" outside tests.
 */
#ifndef SL_BACKEND_CPU_HOST_H
#define SL_BACKEND_CPU_HOST_H

#include "backend/backend.h"

/* The CPU's name, and the memory that the machine and the process's control groups allow. Cached
 * files count as free, since the kernel gives them up. */
void sl_host_info(const char *root, sl_device_info *info);

/* Physical cores that the process may run on, within its control groups' CPU quota. */
int sl_host_cores(const char *root);

#endif
