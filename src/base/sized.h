/* Public structs begin with their size, so that a caller may be older or newer than the library.
 * A new member goes at the end, keeps the old behaviour when it is zero, and leaves no padding,
 * whose bytes an older library would take for a setting. */
#ifndef SL_BASE_SIZED_H
#define SL_BASE_SIZED_H

#include "base/sizes.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *name;
    size_t first_bytes, bytes; /* in the release that introduced it, and now */
} sl_sized_type;

#define SL_END_OF(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

/* `member` is the one with which the struct first ended, and never changes. */
#define SL_SIZED_TYPE(type, member)                                                                \
    { #type, SL_END_OF(type, member), sizeof(type) }

/* A later member that fitted into padding at the end would not change the size. */
#define SL_ENDS_WITH(type, member)                                                                 \
    _Static_assert(SL_END_OF(type, member) == sizeof(type),                                        \
                   #type " must end with " #member ", and without padding")

/* Whether some release, past or future, could have this size. Others were never set. */
static inline bool sl_sized_is_plausible(const sl_sized_type *type, size_t their_bytes) {
    enum { MOST_BYTES = 4096 };
    return their_bytes >= type->first_bytes && their_bytes <= MOST_BYTES;
}

/* Members that `theirs` lacks become zero in `ours`. False if it sets one that `ours` lacks. */
static inline bool sl_sized_copy(const sl_sized_type *type, const void *theirs, size_t their_bytes,
                                 void *ours) {
    for (size_t i = type->bytes; i < their_bytes; i++)
        if (((const char *)theirs)[i]) return false;
    memset(ours, 0, type->bytes);
    memcpy(ours, theirs, SL_MIN(type->bytes, their_bytes));
    return true;
}

#endif
