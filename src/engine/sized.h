/* Reads and fills the structs of sluice.h, whichever release's header the caller was built with. */
#ifndef SL_ENGINE_SIZED_H
#define SL_ENGINE_SIZED_H

#include "base/error.h"
#include "base/sized.h"

extern const sl_sized_type sl_sized_options, sl_sized_sampling, sl_sized_message, sl_sized_request,
    sl_sized_piece;

/* Copies the caller's struct into ours, but for `size`, which stays the caller's. */
sluice_status sl_sized_read(const sl_sized_type *type, const void *theirs, void *ours,
                            sluice_error *error);

/* Checks a struct that is to be filled, before any work is done. */
sluice_status sl_sized_check(const sl_sized_type *type, const void *theirs, sluice_error *error);

/* Fills a checked struct from ours, keeping its size. Members that we lack become zero. */
void sl_sized_write(const sl_sized_type *type, void *theirs, const void *ours);

#endif
