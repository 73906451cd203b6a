#include "engine/store/courier.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { WAYS = 2, PART_KINDS = 2, RACK_BYTES = 64 << 20, NANOSECONDS = 1000000000 };

static const size_t MOST_PARCELS[PART_KINDS] = {[SL_PART_PAGE] = 64, [SL_PART_SNAPSHOT] = 4};

typedef STAILQ_HEAD(, sl_parcel) parcel_list;

/* The parcels for one kind of part, going one way. */
typedef struct {
    sl_parcel *parcels;
    char *bodies;
    size_t bytes;
    parcel_list spare;
} rack;

struct sl_courier {
    sl_shelf shelf;
    rack racks[WAYS][PART_KINDS]; /* by SL_READ or SL_WRITE, as is `done` */
    pthread_t thread;
    bool running;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t asked, answered;
    parcel_list due, done[WAYS]; /* the one in hand stays first in `due` */
    double began;                /* when that one was taken in hand; 0 without one */
    bool stopping;
};

static bool has_body(const sl_parcel *parcel) {
    return parcel->chore == SL_READ || parcel->chore == SL_WRITE;
}

/* On the courier's thread */

static void do_chore(sl_shelf shelf, sl_parcel *parcel) {
    const sl_label *label = &parcel->label;
    if (parcel->chore == SL_READ)
        (void)sl_shelf_read(shelf, label, parcel->body, &parcel->failure);
    else if (parcel->chore == SL_WRITE)
        (void)sl_shelf_write(shelf, label, parcel->body, parcel->used, &parcel->failure);
    else if (parcel->chore == SL_TOUCH)
        sl_shelf_touch(shelf, label, parcel->used);
    else
        sl_shelf_remove(shelf, label);
}

static void *work(void *user) {
    sl_courier *courier = user;
    pthread_mutex_lock(&courier->lock);
    for (;;) {
        while (STAILQ_EMPTY(&courier->due) && !courier->stopping)
            pthread_cond_wait(&courier->asked, &courier->lock);
        sl_parcel *parcel = STAILQ_FIRST(&courier->due);
        if (!parcel) break;
        bool given_up = courier->stopping && has_body(parcel);
        courier->began = sl_now();
        pthread_mutex_unlock(&courier->lock);
        if (!given_up) do_chore(courier->shelf, parcel);
        pthread_mutex_lock(&courier->lock);
        courier->began = 0;
        STAILQ_REMOVE_HEAD(&courier->due, link);
        if (has_body(parcel))
            STAILQ_INSERT_TAIL(&courier->done[parcel->chore], parcel, link);
        else
            free(parcel);
        pthread_cond_signal(&courier->answered);
    }
    pthread_mutex_unlock(&courier->lock);
    return NULL;
}

/* Opening */

static bool fill_rack(rack *filled, sl_chore way, sl_part_kind kind, size_t body_bytes) {
    STAILQ_INIT(&filled->spare);
    body_bytes = SL_MAX(body_bytes, 1); /* without attention layers, a page is only its header */
    size_t count = SL_MIN(SL_MAX(RACK_BYTES / body_bytes, 1), MOST_PARCELS[kind]);
    /* The engine's thread fills what is written, and should not meet page faults there. */
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (way == SL_WRITE ? MAP_POPULATE : 0);
    void *bodies = mmap(NULL, count * body_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (bodies == MAP_FAILED) return false;
    filled->bodies = bodies;
    filled->bytes = count * body_bytes;
    filled->parcels = calloc(count, sizeof *filled->parcels);
    for (size_t i = 0; i < count && filled->parcels; i++) {
        filled->parcels[i] = (sl_parcel){.chore = way, .body = filled->bodies + i * body_bytes};
        STAILQ_INSERT_TAIL(&filled->spare, &filled->parcels[i], link);
    }
    return filled->parcels != NULL;
}

/* The thread takes no signals, so a limit on file size fails a write and does not end the process.
 */
static bool start_thread(sl_courier *courier) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    courier->running = pthread_create(&courier->thread, NULL, work, courier) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return courier->running;
}

static void init_lock(sl_courier *courier) {
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&courier->answered, &steady);
    pthread_condattr_destroy(&steady);
    pthread_cond_init(&courier->asked, NULL);
    pthread_mutex_init(&courier->lock, NULL);
}

sluice_status sl_courier_open(sl_shelf shelf, const size_t part_bytes[2], sl_courier **courier,
                              sluice_error *error) {
    *courier = NULL;
    sl_courier *opened = calloc(1, sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    opened->shelf = shelf;
    init_lock(opened);
    STAILQ_INIT(&opened->due);
    bool ready = true;
    for (sl_chore way = SL_READ; way <= SL_WRITE; way++) {
        STAILQ_INIT(&opened->done[way]);
        for (sl_part_kind kind = SL_PART_PAGE; kind <= SL_PART_SNAPSHOT; kind++)
            ready = ready && fill_rack(&opened->racks[way][kind], way, kind, part_bytes[kind]);
    }
    if (ready && start_thread(opened)) {
        *courier = opened;
        return SLUICE_OK;
    }
    sl_courier_close(opened);
    return sl_fail(error, SLUICE_ERR_MEMORY, "too little memory or too few threads for the cache");
}

void sl_courier_close(sl_courier *courier) {
    if (!courier) return;
    pthread_mutex_lock(&courier->lock);
    courier->stopping = true;
    pthread_cond_signal(&courier->asked);
    pthread_mutex_unlock(&courier->lock);
    if (courier->running) pthread_join(courier->thread, NULL);
    for (int way = 0; way < WAYS; way++)
        for (rack *at = courier->racks[way]; at < courier->racks[way] + PART_KINDS; at++) {
            if (at->bodies) (void)munmap(at->bodies, at->bytes);
            free(at->parcels);
        }
    pthread_cond_destroy(&courier->answered);
    pthread_cond_destroy(&courier->asked);
    pthread_mutex_destroy(&courier->lock);
    free(courier);
}

/* Parcels */

static sl_parcel *take_first(parcel_list *list) {
    sl_parcel *parcel = STAILQ_FIRST(list);
    if (parcel) STAILQ_REMOVE_HEAD(list, link);
    return parcel;
}

sl_parcel *sl_courier_take(sl_courier *courier, sl_chore chore, const sl_label *label) {
    sl_parcel *parcel = take_first(&courier->racks[chore][sl_part_of(label)].spare);
    if (parcel) *parcel = (sl_parcel){.chore = chore, .label = *label, .body = parcel->body};
    return parcel;
}

void sl_courier_put_back(sl_courier *courier, sl_parcel *parcel) {
    parcel_list *spare = &courier->racks[parcel->chore][sl_part_of(&parcel->label)].spare;
    STAILQ_INSERT_HEAD(spare, parcel, link);
}

void sl_courier_send(sl_courier *courier, sl_parcel *parcel) {
    pthread_mutex_lock(&courier->lock);
    STAILQ_INSERT_TAIL(&courier->due, parcel, link);
    pthread_cond_signal(&courier->asked);
    pthread_mutex_unlock(&courier->lock);
}

sl_parcel *sl_courier_collect(sl_courier *courier, sl_chore chore) {
    pthread_mutex_lock(&courier->lock);
    sl_parcel *parcel = take_first(&courier->done[chore]);
    pthread_mutex_unlock(&courier->lock);
    return parcel;
}

/* Without memory the file stays as it is, and the next start deals with it. */
void sl_courier_tell(sl_courier *courier, sl_chore chore, const sl_label *label, int64_t used) {
    sl_parcel *parcel = malloc(sizeof *parcel);
    if (!parcel) return;
    *parcel = (sl_parcel){.chore = chore, .label = *label, .used = used};
    sl_courier_send(courier, parcel);
}

static bool has_answer(const sl_courier *courier) {
    return !STAILQ_EMPTY(&courier->done[SL_READ]) || !STAILQ_EMPTY(&courier->done[SL_WRITE]);
}

bool sl_courier_busy(sl_courier *courier) {
    pthread_mutex_lock(&courier->lock);
    bool busy = !STAILQ_EMPTY(&courier->due) || has_answer(courier);
    pthread_mutex_unlock(&courier->lock);
    return busy;
}

double sl_courier_chore_seconds(sl_courier *courier) {
    pthread_mutex_lock(&courier->lock);
    double seconds = courier->began ? sl_now() - courier->began : 0;
    pthread_mutex_unlock(&courier->lock);
    return seconds;
}

void sl_courier_wait(sl_courier *courier, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += (long)(seconds * NANOSECONDS);
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    pthread_mutex_lock(&courier->lock);
    while (!STAILQ_EMPTY(&courier->due) && !has_answer(courier))
        if (pthread_cond_timedwait(&courier->answered, &courier->lock, &until) != 0) break;
    pthread_mutex_unlock(&courier->lock);
}
