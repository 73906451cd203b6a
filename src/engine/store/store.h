/* The prefix cache on disk. opening.c brings a folder into use; between a scheduler's steps,
 * saving.c then copies the prompts of ended tasks out, and fetching.c brings prefixes back. All of
 * this runs on the engine's thread, which only copies: the disk is the courier's. */
#ifndef SL_ENGINE_STORE_STORE_H
#define SL_ENGINE_STORE_STORE_H

#include "engine/store/counts.h"
#include "engine/store/courier.h"
#include "engine/store/identity.h"
#include "engine/store/index.h"

#include <pthread.h>

enum {
    SL_LEAST_STORED_PAGES = 4, /* a shorter prompt is read sooner than its state */
    SL_MOST_UNSAVED = 256,
    SL_MOST_STOPS = 4,
    SL_DISK_PATIENCE_SECONDS = 10
};

/* Where some whole pages of a prompt end. */
typedef struct {
    int pages;
    sl_key key; /* of the last of them, or else the identity */
} sl_place;

/* A prompt that is yet to be written. It holds no pages, so saving never keeps a task waiting: what
 * memory has evicted by its turn is not saved. */
typedef struct {
    int32_t *prompt;
    int stops[SL_MOST_STOPS], stop_count; /* rising numbers of pages, to go on from */
} sl_unsaved;

/* What is learnt while the weights load. */
typedef struct {
    pthread_t thread;
    bool running;
    atomic_bool unwanted;
    const sl_source *model, *dflash;
    sl_digests digests;
    sl_stock stock;
    sluice_error failure;
} sl_survey;

struct sl_store {
    char *path;
    void (*log)(void *user, const char *line);
    void *user;
    sl_shelf shelf;
    sl_survey survey;
    sl_index *index; /* it runs ahead of the disk by what the courier has yet to do */
    sl_courier *courier;
    sl_key identity;
    size_t part_bytes[2]; /* by sl_part_kind; a snapshot's are 0 without GDN layers */
    sl_store_counts counts;
    uint64_t last_fetch;
    double patience_seconds; /* with one chore of the courier's */
    bool is_hung; /* that has run out, and the folder is left alone until the chore ends */

    sl_unsaved unsaved[SL_MOST_UNSAVED]; /* oldest first, `counts.unsaved` of them */
    struct {
        sl_place place;
        int stops;   /* that are behind it */
        int parcels; /* with the courier */
        bool wrote, failed;
    } progress;          /* with the first of those */
    bool told_of_writes; /* that they fail, and none has been saved since */
    bool told_of_limit;
};

/* opening.c */

/* Follows the options' `cache_dir` and `cache_bytes`; without a folder `*store` is NULL. The engine
 * is planned, and its weights may now load while the survey runs. */
sluice_status sl_store_open(const sluice_engine *engine, const sluice_options *options,
                            sl_store **store, sluice_error *error);
/* Once the weights have loaded. */
sluice_status sl_store_start(sl_store *store, const sluice_engine *engine, sluice_error *error);
/* Comes before the model's files are closed. NULL is allowed. */
void sl_store_close(sl_store *store);

/* store.c */

static inline bool sl_store_has_states(const sl_store *store) {
    return store->part_bytes[SL_PART_SNAPSHOT] > 0;
}

static inline sl_place sl_first_place(const sl_store *store) {
    return (sl_place){0, store->identity};
}

static inline sl_place sl_place_after(const sl_label *page) {
    return (sl_place){(int)page->pages, sl_label_key(page)};
}

sl_label sl_page_from(const sl_store *store, sl_place place, const int32_t *prompt);
sl_label sl_state_at(const sl_store *store, sl_place place);

/* What it takes on disk to go on after so many pages. */
uint64_t sl_store_cost(const sl_store *store, int pages);

/* The most of the prompt's first `pages` that the folder lets it go on from. */
int sl_store_find(const sl_store *store, const int32_t *prompt, int pages);

/* Marks a piece as used now. */
void sl_store_touch(sl_store *store, const sl_label *label);

void sl_store_warn(const sl_store *store, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Brings `is_hung` up to date. */
void sl_store_watch(sl_store *store);

/* These two take NULL as well. */
bool sl_store_busy(const sl_store *store);
sl_store_counts sl_store_count(const sl_store *store);

#endif
