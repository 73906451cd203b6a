#include "engine/sized.h"

const sl_sized_type sl_sized_options = SL_SIZED_TYPE(sluice_options, cache_bytes),
                    sl_sized_sampling = SL_SIZED_TYPE(sluice_sampling, seed),
                    sl_sized_message = SL_SIZED_TYPE(sluice_message, content),
                    sl_sized_request = SL_SIZED_TYPE(sluice_request, stop_count),
                    sl_sized_piece = SL_SIZED_TYPE(sluice_piece, accepted);

SL_ENDS_WITH(sluice_options, cache_bytes);
SL_ENDS_WITH(sluice_sampling, seed);
SL_ENDS_WITH(sluice_message, content);
SL_ENDS_WITH(sluice_request, stop_count);
SL_ENDS_WITH(sluice_piece, accepted);

static size_t size_of(const void *theirs) {
    return *(const size_t *)theirs;
}

sluice_status sl_sized_check(const sl_sized_type *type, const void *theirs, sluice_error *error) {
    if (!theirs) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the %s is NULL", type->name);
    if (!sl_sized_is_plausible(type, size_of(theirs)))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)",
                       type->name, size_of(theirs), type->name);
    return SLUICE_OK;
}

sluice_status sl_sized_read(const sl_sized_type *type, const void *theirs, void *ours,
                            sluice_error *error) {
    SL_TRY(sl_sized_check(type, theirs, error));
    if (sl_sized_copy(type, theirs, size_of(theirs), ours)) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                   "the %s sets a member that libsluice %s does not know", type->name,
                   sluice_version());
}

void sl_sized_write(const sl_sized_type *type, void *theirs, const void *ours) {
    size_t their_size = size_of(theirs);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, SL_MIN(type->bytes, their_size));
    *(size_t *)theirs = their_size;
}
