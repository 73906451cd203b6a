#include "server/inbox.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Waking the loop costs the poster a system call, which shows at thousands of tokens a second. So
 * after a delivery the loop looks again by itself, and needs waking only once it found nothing. */
static const struct timeval LOOK_AGAIN = {.tv_usec = 1000};

struct sl_inbox {
    pthread_mutex_t lock;
    STAILQ_HEAD(, sl_note) notes;
    size_t count;
    bool attended; /* the loop will look without being woken */
    int bell;
    struct event *rung, *look_again;
};

void sl_inbox_post(sl_inbox *inbox, sl_note *note) {
    pthread_mutex_lock(&inbox->lock);
    if (!note->posted) {
        note->posted = true;
        STAILQ_INSERT_TAIL(&inbox->notes, note, link);
        inbox->count++;
    }
    bool attended = inbox->attended;
    inbox->attended = true;
    pthread_mutex_unlock(&inbox->lock);
    if (!attended) (void)eventfd_write(inbox->bell, 1);
}

static sl_note *take_first(sl_inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    sl_note *note = STAILQ_FIRST(&inbox->notes);
    STAILQ_REMOVE_HEAD(&inbox->notes, link);
    inbox->count--;
    note->posted = false;
    pthread_mutex_unlock(&inbox->lock);
    return note;
}

/* Later notes wait for the next round, so that a quick poster cannot keep the loop from sockets. */
void sl_inbox_deliver(sl_inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    size_t count = inbox->count;
    inbox->attended = count > 0;
    pthread_mutex_unlock(&inbox->lock);
    if (count) evtimer_add(inbox->look_again, &LOOK_AGAIN);
    for (; count; count--) {
        sl_note *note = take_first(inbox);
        note->deliver(note->user);
    }
}

static void on_wake(evutil_socket_t bell, short what, void *user) {
    eventfd_t rings = 0;
    if (what & EV_READ) (void)eventfd_read(bell, &rings);
    sl_inbox_deliver(user);
}

sl_inbox *sl_inbox_open(struct event_base *base) {
    sl_inbox *inbox = calloc(1, sizeof *inbox);
    if (!inbox) return NULL;
    pthread_mutex_init(&inbox->lock, NULL);
    STAILQ_INIT(&inbox->notes);
    inbox->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    inbox->rung = event_new(base, inbox->bell, EV_READ | EV_PERSIST, on_wake, inbox);
    inbox->look_again = evtimer_new(base, on_wake, inbox);
    if (inbox->bell >= 0 && inbox->rung && inbox->look_again && event_add(inbox->rung, NULL) == 0)
        return inbox;
    sl_inbox_close(inbox);
    return NULL;
}

void sl_inbox_close(sl_inbox *inbox) {
    if (!inbox) return;
    if (inbox->look_again) event_free(inbox->look_again);
    if (inbox->rung) event_free(inbox->rung);
    if (inbox->bell >= 0) close(inbox->bell);
    pthread_mutex_destroy(&inbox->lock);
    free(inbox);
}
