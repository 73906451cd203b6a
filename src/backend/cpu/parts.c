/* Copying pages and snapshots: into a slot, and to and from the caller's memory. Users keep what is
 * exported, so its layout never changes (see docs/cache.md). */
#include "backend/cpu/state.h"

#include <string.h>

static void list_pool(const sl_cpu *cpu, sl_pool_array arrays[SL_POOL_ARRAYS]) {
    sl_list_pool(&cpu->shape, cpu->gdn_state, cpu->gdn_history, cpu->rings, arrays);
}

sluice_status sl_cpu_restore(sl_backend *backend, int slot, int snapshot, sluice_error *error) {
    (void)error;
    const sl_cpu *cpu = sl_cpu_of(backend);
    const sl_limits *limits = &cpu->limits;
    sl_pool_array arrays[SL_POOL_ARRAYS];
    list_pool(cpu, arrays);
    for (const sl_pool_array *array = arrays; array < arrays + SL_POOL_ARRAYS; array++)
        for (int layer = 0; layer < array->layers; layer++)
            memcpy(sl_pool_place(array, limits, layer, slot),
                   sl_pool_place(array, limits, layer, limits->slots + snapshot),
                   array->slot_values * sizeof(float));
    return SLUICE_OK;
}

size_t sl_cpu_part_bytes(const sl_backend *backend, sl_part_kind kind) {
    const sl_cpu *cpu = (const sl_cpu *)backend;
    if (kind == SL_PART_PAGE) return sl_page_bytes(cpu);
    sl_pool_array arrays[SL_POOL_ARRAYS];
    list_pool(cpu, arrays);
    size_t values = 0;
    for (int i = 0; i < SL_POOL_ARRAYS; i++) values += arrays[i].layers * arrays[i].slot_values;
    return values * sizeof(float);
}

/* The caller's side of a copy: `to`, or where that is NULL, `from`. */
typedef struct {
    char *to;
    const char *from;
    size_t done;
} transfer;

static void copy(transfer *theirs, void *own, size_t bytes) {
    if (theirs->to)
        memcpy(theirs->to + theirs->done, own, bytes);
    else
        memcpy(own, theirs->from + theirs->done, bytes);
    theirs->done += bytes;
}

static void move_part(const sl_cpu *cpu, sl_part_kind kind, int index, transfer theirs) {
    if (kind == SL_PART_PAGE) {
        copy(&theirs, cpu->pages + index * sl_page_bytes(cpu), sl_page_bytes(cpu));
        return;
    }
    sl_pool_array arrays[SL_POOL_ARRAYS];
    list_pool(cpu, arrays);
    for (const sl_pool_array *array = arrays; array < arrays + SL_POOL_ARRAYS; array++)
        for (int layer = 0; layer < array->layers; layer++)
            copy(&theirs, sl_pool_place(array, &cpu->limits, layer, cpu->limits.slots + index),
                 array->slot_values * sizeof(float));
}

sluice_status sl_cpu_export_part(sl_backend *backend, sl_part_kind kind, int index, void *to,
                                 sluice_error *error) {
    (void)error;
    move_part(sl_cpu_of(backend), kind, index, (transfer){.to = to});
    return SLUICE_OK;
}

sluice_status sl_cpu_import_part(sl_backend *backend, sl_part_kind kind, int index,
                                 const void *from, sluice_error *error) {
    (void)error;
    move_part(sl_cpu_of(backend), kind, index, (transfer){.from = from});
    return SLUICE_OK;
}
