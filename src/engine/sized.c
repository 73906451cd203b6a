#include "engine/sized.h"

#include "base/sizes.h"

#include <string.h>

/* Far above any struct of ours, so that a size left uninitialized is likely to be caught. */
enum { MAX_STRUCT_BYTES = 4096 };

/* A later member that fitted into padding at the end would not change `size`. */
#define ENDS_WITH(type, member)                                                                    \
    _Static_assert(offsetof(type, member) + sizeof((type){0}.member) == sizeof(type),              \
                   #type " must end with " #member ", and without padding")

ENDS_WITH(sluice_options, cache_bytes);
ENDS_WITH(sluice_sampling, seed);
ENDS_WITH(sluice_message, content);
ENDS_WITH(sluice_request, stop_count);
ENDS_WITH(sluice_piece, accepted);

static size_t size_of(const void *theirs) {
    return *(const size_t *)theirs;
}

sluice_status sl_sized_check(const void *theirs, const char *type, sluice_error *error) {
    if (!theirs) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the %s is NULL", type);
    if (size_of(theirs) <= sizeof(size_t) || size_of(theirs) > MAX_STRUCT_BYTES)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", type,
                       size_of(theirs), type);
    return SLUICE_OK;
}

sluice_status sl_sized_read(const void *theirs, void *ours, size_t size, const char *type,
                            sluice_error *error) {
    SL_TRY(sl_sized_check(theirs, type, error));
    for (size_t i = size; i < size_of(theirs); i++)
        if (((const char *)theirs)[i])
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                           "the %s sets a member that libsluice %s does not know", type,
                           sluice_version());
    memset(ours, 0, size);
    memcpy(ours, theirs, SL_MIN(size, size_of(theirs)));
    return SLUICE_OK;
}

void sl_sized_write(void *theirs, const void *ours, size_t size) {
    size_t their_size = size_of(theirs);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, SL_MIN(size, their_size));
    *(size_t *)theirs = their_size;
}
