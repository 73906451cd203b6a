/* What the back ends share about drafts: which are accepted, and where MTP's rows wait. */
#ifndef SL_BACKEND_DRAFTS_H
#define SL_BACKEND_DRAFTS_H

#include "backend/backend.h"

/* How many drafts the draws bear out. `tokens` has a run's rows, and `drawn` what each one drew. */
SL_PORTABLE int sl_accepted(const int32_t *tokens, const int32_t *drawn, int rows) {
    int accepted = 0;
    while (accepted + 1 < rows && drawn[accepted] == tokens[accepted + 1]) accepted++;
    return accepted;
}

/* A verified pass as gdn_keep takes it, with each run of each GDN layer as one sequence. */
typedef struct {
    int32_t *starts, *slots, *positions, *counts; /* [layers][runs], and one more start */
} sl_kept_rows;

/* A verified pass, in the memory of its device. */
typedef struct {
    int runs, rows;
    const int32_t *starts, *slots, *positions; /* of the runs */
    const int32_t *tokens, *drawn;             /* of the rows */
    int most;                                  /* rows that a run may keep */

    int layers, pool_slots;
    sl_kept_rows kept;
    int real_tokens;
    uint32_t *seen; /* [slots][real_tokens] */
} sl_verdict;

SL_PORTABLE int sl_rows_to_keep(const sl_verdict *verdict, int run) {
    int first = verdict->starts[run], rows = verdict->starts[run + 1] - first;
    return 1 + sl_accepted(verdict->tokens + first, verdict->drawn + first,
                           rows < verdict->most ? rows : verdict->most);
}

SL_PORTABLE void sl_count_draws(const sl_verdict *verdict, int run, int kept) {
    uint32_t *seen = verdict->seen + (size_t)verdict->slots[run] * verdict->real_tokens;
    const int32_t *drawn = verdict->drawn + verdict->starts[run];
    for (int i = 0; i < kept; i++)
        if (drawn[i] != SL_NO_TOKEN) seen[drawn[i]]++;
}

SL_PORTABLE void sl_list_kept(const sl_verdict *verdict, int run, int layer, int kept) {
    int index = layer * verdict->runs + run;
    if (index == 0) verdict->kept.starts[0] = 0;
    verdict->kept.starts[index + 1] = layer * verdict->rows + verdict->starts[run + 1];
    verdict->kept.slots[index] = layer * verdict->pool_slots + verdict->slots[run];
    verdict->kept.positions[index] = verdict->positions[run];
    verdict->kept.counts[index] = kept;
}

/* With MTP, each slot and snapshot has a ring of what `carry` left at its latest positions.
 * Whichever drafts are kept, the row that the next token needs is there, so nothing has to be
 * rolled back. */
enum { SL_CARRY_RING = SL_MAX_DRAFTS + 1 };

static inline size_t sl_ring_values(const sl_shape *shape) {
    return shape->drafter.kind == SL_MTP ? (size_t)SL_CARRY_RING * shape->hidden : 0;
}

/* Among the rings of a pool, the row that was left by the token at `position`. */
SL_PORTABLE size_t sl_ring_row(int pool_slot, int position) {
    return (size_t)pool_slot * SL_CARRY_RING + position % SL_CARRY_RING;
}

#endif
