#include "cli/interrupt.h"

volatile sig_atomic_t sl_interrupted;

static void on_interrupt(int number) {
    if (sl_interrupted) {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    }
    sl_interrupted = 1;
}

void sl_catch_interrupts(void) {
    struct sigaction action = {.sa_handler = on_interrupt};
    sigaction(SIGINT, &action, NULL);
}
