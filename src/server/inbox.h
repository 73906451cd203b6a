/* How other threads hand work to the event loop. Posting allocates nothing, so it cannot fail. */
#ifndef SL_SERVER_INBOX_H
#define SL_SERVER_INBOX_H

#include <event2/event.h>
#include <stdbool.h>
#include <sys/queue.h>

/* The poster sets `deliver` and `user`, and zeroes the rest. */
typedef struct sl_note {
    void (*deliver)(void *user); /* on the loop's thread; it may free the note */
    void *user;
    STAILQ_ENTRY(sl_note) link;
    bool posted;
} sl_note;

typedef struct sl_inbox sl_inbox;

/* NULL when out of memory or of file descriptors. */
sl_inbox *sl_inbox_open(struct event_base *base);

/* NULL is allowed. */
void sl_inbox_close(sl_inbox *inbox);

/* From any thread. Notes are delivered in order. One that is still waiting is not added again. */
void sl_inbox_post(sl_inbox *inbox, sl_note *note);

/* Delivers what is waiting. The loop does so itself while it runs. */
void sl_inbox_deliver(sl_inbox *inbox);

#endif
