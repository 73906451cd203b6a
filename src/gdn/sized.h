/* Reads the structs of gdn.h, whichever release's header the caller was built with. */
#ifndef GDN_SIZED_H
#define GDN_SIZED_H

#include "base/sized.h"
#include "gdn/status.h"

extern const sl_sized_type gdn_sized_shape, gdn_sized_pool, gdn_sized_batch, gdn_sized_context,
    gdn_sized_rule, gdn_sized_mixer;

gdn_status gdn_sized_read(const sl_sized_type *type, const void *theirs, void *ours);

/* Turns the parameter `name`, which points to the caller's gdn_NAME, to a copy with all of our
 * members. Nothing may be read through such a pointer before this. */
#define GDN_ADOPT(name)                                                                            \
    gdn_##name our_##name;                                                                         \
    GDN_TRY(gdn_sized_read(&gdn_sized_##name, name, &our_##name));                                 \
    (name) = &our_##name

#endif
