/* Early returns for functions that give a gdn_status. */
#ifndef GDN_STATUS_H
#define GDN_STATUS_H

#include "gdn/devices.h"

#define GDN_TRY(call)                                                                              \
    do {                                                                                           \
        gdn_status tried = (call);                                                                 \
        if (tried != GDN_OK) return tried;                                                         \
    } while (0)

#define GDN_FAIL_UNLESS(condition, status, ...)                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            (void)gdn_fail(status, __VA_ARGS__);                                                   \
            return status;                                                                         \
        }                                                                                          \
    } while (0)

#define GDN_REQUIRE(condition, ...) GDN_FAIL_UNLESS(condition, GDN_ERR_ARGUMENT, __VA_ARGS__)
#define GDN_SUPPORT(condition, ...) GDN_FAIL_UNLESS(condition, GDN_ERR_UNSUPPORTED, __VA_ARGS__)

#endif
