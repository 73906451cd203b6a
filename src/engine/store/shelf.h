/* The folder that holds the pieces. A file is ours if it is a regular one of this user's with a
 * piece's name. No other is read, replaced or removed, and no link in the folder is followed. */
#ifndef SL_ENGINE_STORE_SHELF_H
#define SL_ENGINE_STORE_SHELF_H

#include "base/buffer.h"
#include "engine/store/piece.h"

typedef struct {
    int folder; /* its descriptor, which holds the lock; negative when closed */
} sl_shelf;

/* Makes the folder if need be. Refuses one that is not the user's alone, or that is in use. */
sluice_status sl_shelf_open(const char *path, sl_shelf *shelf, sluice_error *error);
void sl_shelf_close(sl_shelf *shelf);

/* The piece appears whole or not at all. Times of use are in nanoseconds since 1970. */
sluice_status sl_shelf_write(sl_shelf shelf, const sl_label *label, const void *body, int64_t used,
                             sluice_error *error);
sluice_status sl_shelf_read(sl_shelf shelf, const sl_label *label, void *body, sluice_error *error);
void sl_shelf_touch(sl_shelf shelf, const sl_label *label, int64_t used);
void sl_shelf_remove(sl_shelf shelf, const sl_label *label);

int64_t sl_time_of_use(void);

typedef struct {
    sl_label label;
    int64_t used;
} sl_shelved;

typedef struct {
    sl_buffer pieces; /* of sl_shelved */
    int removed;      /* files that were unfinished or had a bad header */
    sluice_error why; /* for one of those */
} sl_stock;

/* Reads every header, but no body. `*stock` starts zeroed. */
sluice_status sl_shelf_take_stock(sl_shelf shelf, sl_stock *stock, sluice_error *error);

#endif
