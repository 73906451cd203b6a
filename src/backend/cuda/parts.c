/* Copying pages and snapshots: into a slot, and to and from the host. On the host, a part's pieces
 * lie end to end, in the order in which they are listed here. */
#include "backend/cuda/state.h"

/* Part `index` has `bytes` at first + index * bytes in each layer. */
typedef struct {
    unsigned char *first;
    int layers;
    size_t layer_stride, bytes;
} piece_array;

typedef struct {
    piece_array arrays[SL_POOL_ARRAYS];
    int count;
} piece_list;

static piece_array cache_pieces(const sl_cache_buffers *cache, sl_shape shape,
                                const sl_limits *limits) {
    size_t layer_bytes = sl_layer_cache_bytes(&shape, limits);
    return (piece_array){cache->layers, shape.attention_layers, layer_bytes,
                         layer_bytes / limits->pages};
}

static piece_list page_pieces(const sl_cuda *cuda) {
    const sl_cuda_buffers *buffers = &cuda->buffers;
    return (piece_list){
        {cache_pieces(&buffers->model, cuda->shape, &cuda->limits),
         cache_pieces(&buffers->drafter, sl_drafter_shape(&cuda->shape), &cuda->limits)},
        2};
}

/* Numbered from the pool's slot `first`. */
static piece_list state_pieces(const sl_cuda *cuda, int first) {
    const sl_cuda_buffers *buffers = &cuda->buffers;
    sl_pool_array pool[SL_POOL_ARRAYS];
    sl_list_pool(&cuda->shape, buffers->gdn_state, buffers->gdn_history, buffers->rings, pool);
    piece_list list = {.count = SL_POOL_ARRAYS};
    for (int i = 0; i < SL_POOL_ARRAYS; i++) {
        size_t bytes = pool[i].slot_values * sizeof(float);
        list.arrays[i] =
            (piece_array){(unsigned char *)sl_pool_place(&pool[i], &cuda->limits, 0, first),
                          pool[i].layers, bytes * sl_pool_slots(&cuda->limits), bytes};
    }
    return list;
}

static piece_list pieces_of(const sl_cuda *cuda, sl_part_kind kind) {
    return kind == SL_PART_PAGE ? page_pieces(cuda) : state_pieces(cuda, cuda->limits.slots);
}

static unsigned char *place_of(const piece_array *array, int layer, int index) {
    return array->first + layer * array->layer_stride + index * array->bytes;
}

sluice_status sl_cuda_restore(sl_backend *backend, int slot, int snapshot, sluice_error *error) {
    const sl_cuda *cuda = (sl_cuda *)backend;
    piece_list list = state_pieces(cuda, 0);
    cudaError_t result = cudaSetDevice(cuda->device);
    for (const piece_array *array = list.arrays; array < list.arrays + list.count; array++)
        for (int layer = 0; layer < array->layers && !result; layer++)
            result = cudaMemcpyAsync(place_of(array, layer, slot),
                                     place_of(array, layer, cuda->limits.slots + snapshot),
                                     array->bytes, cudaMemcpyDeviceToDevice, cuda->stream);
    return sl_cuda_check(result, error);
}

size_t sl_cuda_part_bytes(const sl_backend *backend, sl_part_kind kind) {
    piece_list list = pieces_of((const sl_cuda *)backend, kind);
    size_t bytes = 0;
    for (int i = 0; i < list.count; i++) bytes += list.arrays[i].layers * list.arrays[i].bytes;
    return bytes;
}

/* To `to`, or where that is NULL, from `from`. */
static sluice_status move_part(const sl_cuda *cuda, sl_part_kind kind, int index, unsigned char *to,
                               const unsigned char *from, sluice_error *error) {
    piece_list list = pieces_of(cuda, kind);
    size_t done = 0;
    cudaError_t result = cudaSetDevice(cuda->device);
    for (const piece_array *array = list.arrays; array < list.arrays + list.count; array++)
        for (int layer = 0; layer < array->layers && !result; layer++, done += array->bytes) {
            unsigned char *own = place_of(array, layer, index);
            result = cudaMemcpyAsync(to ? to + done : own, to ? own : from + done, array->bytes,
                                     cudaMemcpyDefault, cuda->stream);
        }
    return sl_cuda_check(result ? result : cudaStreamSynchronize(cuda->stream), error);
}

sluice_status sl_cuda_export_part(sl_backend *backend, sl_part_kind kind, int index, void *to,
                                  sluice_error *error) {
    return move_part((sl_cuda *)backend, kind, index, to, NULL, error);
}

sluice_status sl_cuda_import_part(sl_backend *backend, sl_part_kind kind, int index,
                                  const void *from, sluice_error *error) {
    return move_part((sl_cuda *)backend, kind, index, NULL, from, error);
}
