#include "text/merger.h"

#include <stdlib.h>

enum { NONE = -1, RANK_SHIFT = 32 };

/* The word is a linked list of symbols, each stored at the offset of its first byte. */
typedef struct sl_symbol {
    int32_t id;
    int32_t previous, next;
    const sl_merge *merge; /* with the next symbol, or NULL */
} symbol;

/* The queue is a binary min-heap of rank and offset. An entry is left in it when its symbol
 * changes, and is known to be stale when it comes out with a rank that is no longer the symbol's.
 */
static void push(sl_merger *merger, uint64_t entry) {
    uint64_t *heap = merger->queue;
    size_t at = merger->queued++;
    for (; at > 0 && heap[(at - 1) / 2] > entry; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static uint64_t pop(sl_merger *merger) {
    uint64_t *heap = merger->queue;
    size_t count = --merger->queued, at = 0;
    uint64_t first = heap[0], last = heap[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && heap[child + 1] < heap[child]) child++;
        if (last <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void look_up_merge(sl_merger *merger, int32_t at) {
    symbol *left = &merger->symbols[at];
    left->merge = left->next == NONE
                      ? NULL
                      : sl_bpe_merge(merger->bpe, left->id, merger->symbols[left->next].id);
    if (left->merge) push(merger, (uint64_t)left->merge->rank << RANK_SHIFT | (uint32_t)at);
}

static void merge_with_next(sl_merger *merger, int32_t at) {
    symbol *left = &merger->symbols[at], *right = &merger->symbols[left->next];
    left->id = left->merge->merged;
    left->next = right->next;
    right->merge = NULL;
    if (left->next != NONE) merger->symbols[left->next].previous = at;
    if (left->previous != NONE) look_up_merge(merger, left->previous);
    look_up_merge(merger, at);
}

static sluice_status make_room(sl_merger *merger, size_t size, sluice_error *error) {
    if (size <= merger->capacity) return SLUICE_OK;
    sl_merger_release(merger);
    merger->symbols = calloc(size, sizeof *merger->symbols);
    /* Fewer than `size` merges happen, and each takes one entry out and puts at most two in. */
    merger->queue = calloc(2 * size, sizeof *merger->queue);
    if (!merger->symbols || !merger->queue) return sl_out_of_memory(error);
    merger->capacity = size;
    return SLUICE_OK;
}

static sluice_status start_word(sl_merger *merger, sl_string word, sluice_error *error) {
    SL_TRY(make_room(merger, word.size, error));
    int32_t size = (int32_t)word.size;
    for (int32_t at = 0; at < size; at++) {
        uint8_t byte = (uint8_t)word.data[at];
        int32_t id = sl_bpe_byte(merger->bpe, byte);
        if (id < 0)
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                           "the model's vocabulary has no token for the byte 0x%02X", byte);
        merger->symbols[at] = (symbol){id, at - 1, at + 1 < size ? at + 1 : NONE, NULL};
    }
    for (int32_t at = 0; at < size; at++) look_up_merge(merger, at);
    return SLUICE_OK;
}

sluice_status sl_merger_encode(sl_merger *merger, sl_string word, sl_tokens *tokens,
                               sluice_error *error) {
    SL_TRY(start_word(merger, word, error));
    while (merger->queued > 0) {
        uint64_t entry = pop(merger);
        int32_t at = (int32_t)(entry & UINT32_MAX);
        const sl_merge *merge = merger->symbols[at].merge;
        if (merge && merge->rank == entry >> RANK_SHIFT) merge_with_next(merger, at);
    }
    for (int32_t at = 0; at != NONE; at = merger->symbols[at].next)
        SL_TRY(sl_tokens_append(tokens, merger->symbols[at].id, error));
    return SLUICE_OK;
}

void sl_merger_release(sl_merger *merger) {
    free(merger->symbols);
    free(merger->queue);
    *merger = (sl_merger){.bpe = merger->bpe};
}
