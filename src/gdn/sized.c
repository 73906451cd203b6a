#include "gdn/sized.h"

const sl_sized_type gdn_sized_shape = SL_SIZED_TYPE(gdn_shape, pairing),
                    gdn_sized_pool = SL_SIZED_TYPE(gdn_pool, history),
                    gdn_sized_batch = SL_SIZED_TYPE(gdn_batch, log),
                    gdn_sized_context = SL_SIZED_TYPE(gdn_context, workspace_bytes),
                    gdn_sized_rule = SL_SIZED_TYPE(gdn_rule, dt_bias),
                    gdn_sized_mixer = SL_SIZED_TYPE(gdn_mixer, out);

SL_ENDS_WITH(gdn_shape, pairing);
SL_ENDS_WITH(gdn_pool, history);
SL_ENDS_WITH(gdn_batch, log);
SL_ENDS_WITH(gdn_context, workspace_bytes);
SL_ENDS_WITH(gdn_rule, dt_bias);
SL_ENDS_WITH(gdn_mixer, out);

gdn_status gdn_sized_read(const sl_sized_type *type, const void *theirs, void *ours) {
    GDN_REQUIRE(theirs, "the %s is null", type->name);
    uint32_t size = *(const uint32_t *)theirs;
    GDN_REQUIRE(sl_sized_is_plausible(type, size), "%s.size is %u; set it to sizeof(%s)",
                type->name, size, type->name);
    GDN_SUPPORT(sl_sized_copy(type, theirs, size, ours),
                "the %s sets a member that libgdn %s does not know", type->name, gdn_version());
    *(uint32_t *)ours = (uint32_t)type->bytes;
    return GDN_OK;
}
