/* Where keys and values lie in a page (see sl_kv_head). Offsets count halves, or codes. */
#ifndef SL_BACKEND_CPU_KERNELS_PAGES_H
#define SL_BACKEND_CPU_KERNELS_PAGES_H

#include "backend/cpu/kernels/set.h"

/* Where the tile with `token`'s key begins, and the tile that begins with `dimension`. */
SL_INLINE size_t key_tile(int padded, int token) {
    return (size_t)(token - token % TILE_ROWS) * padded;
}

SL_INLINE size_t value_tile(int padded, int dimension) {
    return (size_t)(padded + dimension) * SL_PAGE_TOKENS;
}

/* The dimensions that share a step. It is whole for any width, as the padding is included. */
SL_INLINE int step_width(int padded) {
    return padded / SL_KV_GROUPS;
}

#endif
