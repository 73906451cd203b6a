/* The thread that does a cache folder's disk work and checksums, strictly in the order asked.
 * Bodies travel in a fixed number of parcels, which bounds the host memory. Only one thread at a
 * time calls these functions. */
#ifndef SL_ENGINE_STORE_COURIER_H
#define SL_ENGINE_STORE_COURIER_H

#include "engine/store/shelf.h"

#include <sys/queue.h>

typedef enum { SL_READ, SL_WRITE, SL_TOUCH, SL_REMOVE } sl_chore;

typedef struct sl_parcel {
    sl_chore chore;
    sl_label label;
    void *body;           /* to read or write */
    int64_t used;         /* to write or touch */
    uint64_t serial;      /* for the sender's own use */
    sluice_error failure; /* on its return: SLUICE_OK, or what went wrong */
    STAILQ_ENTRY(sl_parcel) link;
} sl_parcel;

typedef struct sl_courier sl_courier;

/* `part_bytes` has the size of a body for each sl_part_kind. */
sluice_status sl_courier_open(sl_shelf shelf, const size_t part_bytes[2], sl_courier **courier,
                              sluice_error *error);

/* Gives up the reads and writes that have not begun. NULL is allowed. */
void sl_courier_close(sl_courier *courier);

/* A parcel to read or write the piece, or NULL while all are out. It goes on to sl_courier_send or
 * sl_courier_put_back. */
sl_parcel *sl_courier_take(sl_courier *courier, sl_chore chore, const sl_label *label);
void sl_courier_send(sl_courier *courier, sl_parcel *parcel);
/* The oldest read or write that is done, or NULL. It goes on to sl_courier_put_back. */
sl_parcel *sl_courier_collect(sl_courier *courier, sl_chore chore);
void sl_courier_put_back(sl_courier *courier, sl_parcel *parcel);

/* Touches or removes a piece. These need no parcel and get no answer. */
void sl_courier_tell(sl_courier *courier, sl_chore chore, const sl_label *label, int64_t used);

/* Whether anything is still to be done or collected. */
bool sl_courier_busy(sl_courier *courier);

/* How long the chore in hand has taken so far; 0 without one. */
double sl_courier_chore_seconds(sl_courier *courier);

/* Returns when there is something to collect or nothing to do, or after `seconds`, below 1. */
void sl_courier_wait(sl_courier *courier, double seconds);

#endif
