/* Choosing where a model runs. */
#ifndef SL_ENGINE_DEVICE_H
#define SL_ENGINE_DEVICE_H

#include "backend/backend.h"

enum {
    SL_MAX_THREADS = 1024,
    SL_CUDA_RUNTIME_BYTES = 640 << 20 /* of a card, taken by the CUDA context and libraries */
};

typedef struct {
    const sl_backend_ops *ops;
    sl_device device;
    int drafts;           /* as in sl_limits; 0 until a drafter is chosen */
    sl_device_info info;  /* as it was before anything was loaded */
    sluice_error avoided; /* unless its status is SLUICE_OK: why "auto" passed over a GPU */
} sl_target;

/* Follows the options' `device`, `simd`, `threads`, `gdn_kernel`, `no_fuse` and `deterministic`.
 * `target->device` borrows `simd`. */
sluice_status sl_target_choose(const sluice_options *options, const sl_shape *shape,
                               sl_target *target, sluice_error *error);

/* The same for a GPU with `card_bytes` of memory that need not be present, and that nothing else
 * uses. Its plan is made by the CUDA back end, so a build without that refuses. */
sluice_status sl_target_imagine(const sluice_options *options, const sl_shape *shape,
                                size_t card_bytes, sl_target *target, sluice_error *error);

#endif
