/* The CUDA back end's table: finding the GPU, planning, creating and destroying. */
#include "backend/cuda/state.h"
#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PASS_ROWS = 4096, /* what a pass costs whatever its length is then small */
    OLDEST_MAJOR = 8,
    SMALL_KERNEL_SHARED_BYTES = 4608 /* a small kernel's, and the driver's share of each block */
};

sluice_status sl_cuda_check(cudaError_t result, sluice_error *error) {
    if (result == cudaSuccess) return SLUICE_OK;
    (void)cudaGetLastError(); /* or an unrelated later call would report it again */
    sluice_status status =
        result == cudaErrorMemoryAllocation ? SLUICE_ERR_MEMORY : SLUICE_ERR_DEVICE;
    return sl_fail(error, status, "CUDA: %s", cudaGetErrorString(result));
}

static sluice_status use_device(int index, struct cudaDeviceProp *gpu, sluice_error *error) {
    int count = 0, driver = 0;
    (void)cudaDriverGetVersion(&driver);
    if (!driver) return sl_fail(error, SLUICE_ERR_DEVICE, "no NVIDIA driver is installed");
    SL_TRY(sl_cuda_check(cudaGetDeviceCount(&count), error));
    if (index < 0 || index >= count)
        return sl_fail(error, SLUICE_ERR_DEVICE, "there is no GPU %d; CUDA sees %d", index, count);
    SL_TRY(sl_cuda_check(cudaGetDeviceProperties(gpu, index), error));
    if (gpu->major < OLDEST_MAJOR)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "%s has compute capability %d.%d; Sluice needs %d.0 or later", gpu->name,
                       gpu->major, gpu->minor, OLDEST_MAJOR);
    SL_TRY(sl_cuda_check(cudaSetDevice(index), error));
    return sl_cuda_is_hopper() ? SLUICE_OK : sl_blas_probe(error);
}

static sluice_status probe(const sl_device *device, sl_device_info *info, sluice_error *error) {
    struct cudaDeviceProp gpu;
    SL_TRY(use_device(device->index, &gpu, error));
    (void)snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, gpu.name);
    return sl_cuda_check(cudaMemGetInfo(&info->free_bytes, &info->total_bytes), error);
}

static sluice_status check_layers(const sl_shape *shape, sluice_error *error) {
    if (shape->attention_layers &&
        !sl_cuda_has_attention(shape->attention.width, shape->attention.rotary_width))
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "attention heads are %d wide with %d dimensions rotated; the GPU kernels "
                       "take 256 with 64, or 128 with 128",
                       shape->attention.width, shape->attention.rotary_width);
    if (shape->attention.heads > SL_CUDA_MAX_GROUP * shape->attention.kv_heads)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "%d query heads share %d KV heads; the GPU kernels take up to %d for each",
                       shape->attention.heads, shape->attention.kv_heads, SL_CUDA_MAX_GROUP);
    if (shape->experts.count && shape->hidden > SL_CUDA_MAX_ROUTER_COLUMNS)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "the router has %d columns; the GPU kernels take up to %d", shape->hidden,
                       SL_CUDA_MAX_ROUTER_COLUMNS);
    const int widths[] = {shape->hidden,
                          shape->ffn,
                          shape->experts.width,
                          sl_gdn_outputs(shape),
                          sl_attention_outputs(shape),
                          sl_feature_width(shape)};
    for (size_t i = 0; i < SL_COUNT(widths); i++)
        if (widths[i] > SL_CUDA_MAX_COLUMNS)
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                           "a matrix has %d columns; the GPU kernels take up to %d", widths[i],
                           SL_CUDA_MAX_COLUMNS);
    return SLUICE_OK;
}

static sluice_status check_shape(const sl_device *device, const sl_shape *shape,
                                 sluice_error *error) {
    sl_shape drafter = sl_drafter_shape(shape);
    SL_TRY(sl_mixer_check(shape, GDN_DEVICE_CUDA, device->gdn, error));
    SL_TRY(check_layers(shape, error));
    sluice_error cause;
    if (check_layers(&drafter, &cause) == SLUICE_OK) return SLUICE_OK;
    return sl_fail(error, cause.status, "in the drafter, %s", cause.message);
}

static size_t matrix_bytes(const sl_stack *stack) {
    return sl_tile_layout(stack).bytes * SL_MAX(stack->experts, 1);
}

static size_t vector_bytes(int count) {
    return SL_ROUND_UP((size_t)count * sizeof(float), SL_CUDA_ALIGNMENT);
}

static bool select_device(const sl_device *device) {
    return !device->imagined && sl_cuda_check(cudaSetDevice(device->index), NULL) == SLUICE_OK;
}

static void plan(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                 sl_memory *memory) {
    bool expands = !select_device(device) || !sl_cuda_is_hopper();
    (void)sl_take_buffers(&(sl_arena){0}, shape, limits, device->gdn, expands, memory);
}

static void describe(const sl_device *device, const sl_shape *shape, sl_kernel_choice *choice) {
    bool present = select_device(device), overlaps = present && sl_cuda_overlaps();
    (void)snprintf(choice->decode, sizeof choice->decode,
                   "tiled mat-vec (integer tensor cores for quantized types), %sattention in %d "
                   "splits, device sampler; one graph%s",
                   sl_mixer_describe(shape, GDN_DEVICE_CUDA, device->gdn, SL_GENERATED).text,
                   sl_cuda_attention_splits(shape->attention.kv_heads),
                   overlaps ? " of overlapped launches" : "");
    if (present && sl_cuda_is_hopper())
        (void)snprintf(choice->prefill, sizeof choice->prefill,
                       "fused warpgroup product from the tiles; %swarpgroup attention",
                       sl_mixer_describe(shape, GDN_DEVICE_CUDA, device->gdn, SL_PROMPT).text);
    else
        (void)snprintf(choice->prefill, sizeof choice->prefill,
                       "fused product from the tiles for %sup to %d rows, else fp16 expansion and "
                       "cuBLASLt; %stensor-core attention",
                       shape->experts.count ? "experts and for " : "", SL_FUSED_MOST_ROWS,
                       sl_mixer_describe(shape, GDN_DEVICE_CUDA, device->gdn, SL_PROMPT).text);
}

static void destroy(sl_backend *backend) {
    sl_cuda *cuda = (sl_cuda *)backend;
    (void)cudaSetDevice(cuda->device);
    if (cuda->stream) (void)cudaStreamSynchronize(cuda->stream);
    sl_graphs_release(&cuda->graphs);
    for (sl_cuda_weight *weight = cuda->weights, *next; weight; weight = next) {
        next = weight->next;
        free(weight);
    }
    sl_blas_destroy(cuda->blas);
    (void)cudaFreeHost(cuda->host_memory);
    (void)cudaFree(cuda->arena.base);
    if (cuda->stream) (void)cudaStreamDestroy(cuda->stream);
    free(cuda);
}

static sl_gpu_traits traits_of(const struct cudaDeviceProp *gpu) {
    int most = (int)gpu->sharedMemPerBlockOptin;
    int half = ((int)gpu->sharedMemPerMultiprocessor - SMALL_KERNEL_SHARED_BYTES) / 2;
    return (sl_gpu_traits){.multiprocessors = gpu->multiProcessorCount,
                           .block_shared_bytes = most,
                           .preferred_shared_bytes = sl_cuda_overlaps() ? half : most,
                           .sole_shared_bytes = sl_cuda_overlaps()
                                                    ? (int)(gpu->sharedMemPerMultiprocessor / 2 -
                                                            gpu->reservedSharedMemPerBlock) +
                                                          SL_CUDA_ALIGNMENT
                                                    : 0,
                           .is_hopper = sl_cuda_is_hopper()};
}

static sl_host_buffers take_host_buffers(sl_arena *arena, const sl_cuda *cuda) {
    const sl_limits *limits = &cuda->limits;
    sl_host_buffers host;
    host.pass = sl_arena_take(arena, sl_largest_pass_bytes(limits), 1);
    host.page_tables =
        sl_arena_take(arena, (size_t)limits->slots * sl_table_stride(limits), sizeof(int32_t));
    host.sampled = sl_arena_take(arena, sl_logit_rows(limits), sizeof(int32_t));
    host.masks = sl_arena_take(
        arena, (size_t)sl_logit_rows(limits) * sl_mask_words(cuda->shape.tokens), sizeof(uint32_t));
    host.logits = sl_arena_take(arena, cuda->shape.vocabulary, sizeof(float));
    host.chosen = sl_arena_take(arena, sl_most_pairs(&cuda->shape, limits), sizeof(int32_t));
    return host;
}

/* Both allocations start as zeros, which pads the tiles and makes the page tables agree. */
static sluice_status allocate(sl_cuda *cuda, size_t weight_bytes, sluice_error *error) {
    sl_memory memory;
    bool expands = !cuda->gpu.is_hopper;
    (void)sl_take_buffers(&(sl_arena){0}, &cuda->shape, &cuda->limits, cuda->gdn, expands, &memory);
    cuda->arena_bytes = weight_bytes + memory.state + memory.kv + memory.scratch;
    void *device_memory = NULL;
    sluice_status status = sl_cuda_check(cudaMalloc(&device_memory, cuda->arena_bytes), error);
    if (status == SLUICE_ERR_MEMORY)
        return sl_fail(error, status,
                       "the GPU has no room for %.2f GiB; try a smaller context or model",
                       (double)cuda->arena_bytes / SL_GIB);
    SL_TRY(status);
    cuda->arena.base = device_memory;
    cuda->buffers =
        sl_take_buffers(&cuda->arena, &cuda->shape, &cuda->limits, cuda->gdn, expands, &memory);

    sl_arena counting = {0};
    (void)take_host_buffers(&counting, cuda);
    SL_TRY(sl_cuda_check(cudaMallocHost(&cuda->host_memory, counting.used), error));
    memset(cuda->host_memory, 0, counting.used);
    cuda->host = take_host_buffers(&(sl_arena){.base = cuda->host_memory}, cuda);
    return sl_cuda_check(cudaMemsetAsync(device_memory, 0, cuda->arena_bytes, cuda->stream), error);
}

sluice_status sl_cuda_copy(const sl_cuda *cuda, void *to, const void *from, size_t bytes,
                           sluice_error *error) {
    cudaError_t result = cudaSetDevice(cuda->device);
    if (!result) result = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cuda->stream);
    return sl_cuda_check(result ? result : cudaStreamSynchronize(cuda->stream), error);
}

static sluice_status send_frequencies(const sl_cuda *cuda, sl_shape shape,
                                      const sl_cache_buffers *cache, sluice_error *error) {
    float frequencies[SL_MAX_HEAD_WIDTH / 2];
    int pairs = shape.attention.rotary_width / 2;
    for (int n = 0; n < pairs; n++) frequencies[n] = sl_rope_frequency(&shape, n);
    return sl_cuda_copy(cuda, cache->frequencies, frequencies, pairs * sizeof(float), error);
}

static sluice_status set_up(sl_cuda *cuda, size_t weight_bytes, sluice_error *error) {
    SL_TRY(sl_cuda_check(cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking), error));
    SL_TRY(allocate(cuda, weight_bytes, error));
    SL_TRY(send_frequencies(cuda, cuda->shape, &cuda->buffers.model, error));
    SL_TRY(send_frequencies(cuda, sl_drafter_shape(&cuda->shape), &cuda->buffers.drafter, error));
    if (cuda->gpu.is_hopper) return SLUICE_OK;
    return sl_blas_create(cuda->buffers.blas_workspace, PASS_ROWS, cuda->stream, &cuda->blas,
                          error);
}

static sluice_status create(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                            size_t weight_bytes, sl_backend **backend, sluice_error *error) {
    *backend = NULL;
    struct cudaDeviceProp gpu;
    SL_TRY(use_device(device->index, &gpu, error));
    sl_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return sl_out_of_memory(error);
    cuda->base.ops = &sl_cuda_backend;
    cuda->shape = *shape;
    cuda->limits = *limits;
    cuda->gdn = device->gdn;
    cuda->deterministic = device->deterministic;
    cuda->device = device->index;
    cuda->gpu = traits_of(&gpu);
    sluice_status status = set_up(cuda, weight_bytes, error);
    if (status == SLUICE_OK)
        *backend = &cuda->base;
    else
        destroy(&cuda->base);
    return status;
}

static sluice_status read_logits(sl_backend *backend, int index, const float **logits,
                                 sluice_error *error) {
    const sl_cuda *cuda = (sl_cuda *)backend;
    size_t count = (size_t)cuda->shape.vocabulary;
    *logits = cuda->host.logits;
    return sl_cuda_copy(cuda, cuda->host.logits, cuda->buffers.logits + index * count,
                        count * sizeof(float), error);
}

static sluice_status set_seen(sl_backend *backend, int slot, const uint32_t *seen,
                              sluice_error *error) {
    const sl_cuda *cuda = (sl_cuda *)backend;
    size_t count = (size_t)cuda->shape.tokens;
    return sl_cuda_copy(cuda, cuda->buffers.seen + slot * count, seen, count * sizeof *seen, error);
}

static int launches(const sl_backend *backend) {
    const sl_graph *graph = ((const sl_cuda *)backend)->graph;
    return graph ? graph->kernels : 0;
}

const sl_backend_ops sl_cuda_backend = {
    .name = "cuda",
    .pass_rows = PASS_ROWS,
    .probe = probe,
    .check_shape = check_shape,
    .matrix_bytes = matrix_bytes,
    .vector_bytes = vector_bytes,
    .plan = plan,
    .describe = describe,
    .create = create,
    .destroy = destroy,
    .load_matrix = sl_cuda_load_matrix,
    .load_vector = sl_cuda_load_vector,
    .check_experts = sl_cuda_check_experts,
    .begin = sl_cuda_begin,
    .embed = sl_cuda_stage_embed,
    .project = sl_cuda_stage_project,
    .gdn_mix = sl_cuda_stage_gdn_mix,
    .attend = sl_cuda_stage_attend,
    .add_mixed = sl_cuda_stage_add_mixed,
    .feed_forward = sl_cuda_stage_feed_forward,
    .use_experts = sl_cuda_stage_use_experts,
    .head = sl_cuda_stage_head,
    .tap = sl_cuda_stage_tap,
    .pair = sl_cuda_stage_pair,
    .carry = sl_cuda_stage_carry,
    .fuse = sl_cuda_stage_fuse,
    .append = sl_cuda_stage_append,
    .finish = sl_cuda_finish,
    .read_logits = read_logits,
    .read_routing = sl_cuda_read_routing,
    .settle = sl_cuda_settle,
    .restore = sl_cuda_restore,
    .part_bytes = sl_cuda_part_bytes,
    .export_part = sl_cuda_export_part,
    .import_part = sl_cuda_import_part,
    .set_seen = set_seen,
    .launches = launches,
};
