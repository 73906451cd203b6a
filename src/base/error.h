/* How every layer reports failure: a status, and one line that names the cause. */
#ifndef SL_BASE_ERROR_H
#define SL_BASE_ERROR_H

#include "sluice.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the message into `error`, which may be NULL. Control characters become '?', because
 * messages quote names from files and must stay one harmless line. */
void sl_error_set(sluice_error *error, sluice_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Sets the error and yields `status`. A macro, so that analysers can see the value. */
#define sl_fail(error, status, ...) (sl_error_set(error, status, __VA_ARGS__), (status))
#define sl_out_of_memory(error) sl_fail(error, SLUICE_ERR_MEMORY, "out of memory")

/* Returns from the calling function when `call` fails. */
#define SL_TRY(call)                                                                               \
    do {                                                                                           \
        sluice_status tried = (call);                                                              \
        if (tried != SLUICE_OK) return tried;                                                      \
    } while (0)

#ifdef __cplusplus
}
#endif
#endif
