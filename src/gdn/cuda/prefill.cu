/* The mixer over many tokens: the convolution, the chunked delta rule (see chunks.cuh), then the
 * gated norm and the history. The kernels here only stream rows, so memory sets their time. */
#include "gdn/cuda/chunks.cuh"

namespace gdn {
namespace {

constexpr int THREADS = 256, WARP_TOKENS = CHUNK / (THREADS / WARP);

/* A block per chunk and head of q, k or v. */
__global__ void __launch_bounds__(THREADS) convolve_kernel(const __grid_constant__ chunked_call c) {
    chunk place = c.find_chunk(blockIdx.x);
    if (place.is_unused() || c.is_padding(place.slot)) return;
    int head = blockIdx.y, value_head = head - 2 * c.mixer.key_heads;
    int channel = head * WIDTH + lane_index() * 4, first = warp_index() * WARP_TOKENS;

    constexpr int BEFORE = GDN_CONV_TAPS - 1;
    float4 raw[BEFORE + WARP_TOKENS];
#pragma unroll
    for (int i = 0; i < BEFORE + WARP_TOKENS; i++) {
        int token = first - BEFORE + i;
        if (token >= place.end)
            raw[i] = float4{};
        else if (token >= place.call_start)
            raw[i] = load4(c.batch.qkv + (place.row + token) * c.batch.qkv_stride + channel);
        else
            raw[i] = c.remembered(place.slot, place.position + token, channel);
    }

    convolution conv(c.mixer, channel);
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; i++) {
        float4 earlier = conv.earlier(raw[i], raw[i + 1], raw[i + 2]);
        float4 mixed = silu(multiply_add(conv.tap[3], raw[i + 3], earlier));
        if (!place.has(first + i)) mixed = float4{};
        int at = (first + i) * WIDTH + lane_index() * 4;
        if (value_head >= 0)
            store4(c.v_rows(blockIdx.x, value_head) + at, mixed);
        else
            *reinterpret_cast<uint2 *>(c.key_rows(blockIdx.x, head) + at) =
                pack_halves(unit_length(mixed));
    }
}

/* A block per chunk and value head. The scan has left o in `out`. */
__global__ void __launch_bounds__(THREADS) norm_kernel(const __grid_constant__ chunked_call c) {
    chunk place = c.find_chunk(blockIdx.x);
    int channel = blockIdx.y * WIDTH + lane_index() * 4, first = warp_index() * WARP_TOKENS;
    float4 norm = load4(c.mixer.norm + lane_index() * 4), o[WARP_TOKENS] = {}, z[WARP_TOKENS] = {};
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; i++) {
        if (!place.has(first + i) || c.is_padding(place.slot)) continue;
        o[i] = load4(c.batch.out + (place.row + first + i) * c.batch.out_stride + channel);
        z[i] = load4(c.batch.z + (place.row + first + i) * c.batch.z_stride + channel);
    }
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; i++)
        if (place.has(first + i))
            store4(c.batch.out + (place.row + first + i) * c.batch.out_stride + channel,
                   gated_norm(o[i], norm * silu(z[i]), c.mixer.norm_epsilon));
}

/* A warp per sequence and head of q, k or v. It runs after the last reader of the old history. */
__global__ void __launch_bounds__(WARP) remember_kernel(const __grid_constant__ call c) {
    int slot = c.batch.slots[blockIdx.x], position = c.batch.positions[blockIdx.x];
    if (c.is_padding(slot)) return;
    int first_row = c.batch.starts[blockIdx.x], rows = c.batch.starts[blockIdx.x + 1] - first_row;
    int channel = blockIdx.y * WIDTH + lane_index() * 4;
    for (int i = max(0, rows - c.pool.history_rows); i < rows; i++)
        store4(c.history(slot, position + i) + channel,
               load4(c.batch.qkv + (first_row + i) * c.batch.qkv_stride + channel));
}

/* Bytes of each part of the workspace. */
struct workspace_sizes {
    size_t keys, values, factors;

    workspace_sizes(const gdn_mixer &mixer, size_t chunks)
        : keys(chunks * 2 * mixer.key_heads * CHUNK * WIDTH * sizeof(__half)),
          values(chunks * mixer.value_heads * CHUNK * WIDTH * sizeof(float)),
          factors(chunks * mixer.value_heads * sizeof(chunk_factors)) {}
};

} // namespace
} // namespace gdn

size_t gdn_cuda_prefill_workspace(const gdn_mixer *mixer, int sequences, int rows) {
    gdn::workspace_sizes sizes(*mixer, gdn::first_chunk(sequences, rows));
    return sizes.keys + sizes.values + sizes.factors;
}

gdn_status gdn_cuda_prefill(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                            const gdn_context *context) {
    using namespace gdn;
    call plain{*mixer, *pool, *batch};
    int chunks = first_chunk(batch->sequences, batch->rows), heads = plain.channel_heads();
    workspace_sizes sizes(*mixer, chunks);
    char *workspace = static_cast<char *>(context->workspace);
    chunked_call c{plain, reinterpret_cast<__half *>(workspace),
                   reinterpret_cast<float *>(workspace + sizes.keys),
                   reinterpret_cast<chunk_factors *>(workspace + sizes.keys + sizes.values)};

    cudaStream_t stream = cudaStream_t(context->stream);
    cudaError_t error = launch(convolve_kernel, {dim3(chunks, heads), THREADS, 0, stream}, c);
    if (!error) error = solve_chunks(c, stream);
    if (!error) error = scan_chunks(c, stream);
    if (!error)
        error = launch(norm_kernel, {dim3(chunks, mixer->value_heads), THREADS, 0, stream}, c);
    if (!error)
        error = launch(remember_kernel, {dim3(batch->sequences, heads), WARP, 0, stream}, plain);
    return launch_status(error);
}
