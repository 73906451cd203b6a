/* What a scheduler reports of its cache folder. */
#ifndef SL_ENGINE_STORE_COUNTS_H
#define SL_ENGINE_STORE_COUNTS_H

#include <stdint.h>

typedef struct {
    /* Now. */
    uint64_t bytes, limit;
    int unsaved; /* prompts */

    /* Since the start. */
    uint64_t read_bytes, written_bytes, faults;
} sl_store_counts;

#endif
