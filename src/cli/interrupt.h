/* Ctrl-C. The first asks the work to stop at its next step; a second, while that is still
 * unanswered, ends the process. A read or write that it interrupts fails with EINTR. */
#ifndef SL_CLI_INTERRUPT_H
#define SL_CLI_INTERRUPT_H

#include "base/error.h"

#include <signal.h>

/* Clear it to carry on after a Ctrl-C. */
extern volatile sig_atomic_t sl_interrupted;

void sl_catch_interrupts(void);

/* SLUICE_ERR_CANCELLED once Ctrl-C has been pressed. */
static inline sluice_status sl_check_interrupt(sluice_error *error) {
    return sl_interrupted ? sl_fail(error, SLUICE_ERR_CANCELLED, "interrupted") : SLUICE_OK;
}

#endif
