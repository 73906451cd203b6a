/* Bringing the pool up to date after the fact: histories from rows or from the log, and states
 * from the log. Any width and alignment. */
#include "base/sizes.h"
#include "gdn/cuda/mixer.cuh"

#include <utility>

namespace gdn {
namespace {

constexpr int THREADS = 256, LINES = 16, TOKENS = 16;

__device__ int end_of_kept(const gdn_sequence &sequence, int kept) {
    return sequence.first_row + max(0, min(kept, sequence.end_row - sequence.first_row));
}

/* A thread per channel of a sequence, or when `for_snapshots` of a snapshot. */
__global__ void __launch_bounds__(THREADS)
    remember_kernel(const __grid_constant__ gdn_call c, const int32_t *kept, bool for_snapshots) {
    int channel = blockIdx.y * THREADS + threadIdx.x;
    gdn_sequence sequence = gdn_sequence_at(
        &c, for_snapshots ? gdn_owner_of(&c.batch, c.batch.snapshot_rows[blockIdx.x]) : blockIdx.x);
    if (sequence.padding || channel >= gdn_channels(&c.shape)) return;
    int slot = for_snapshots ? c.batch.snapshot_slots[blockIdx.x] : sequence.slot;
    int end = for_snapshots ? c.batch.snapshot_rows[blockIdx.x] + 1
              : kept        ? end_of_kept(sequence, kept[blockIdx.x])
                            : sequence.end_row;
    /* A sequence's own ring already has the rows from before the call. */
    int oldest = sequence.first_row - (for_snapshots ? sequence.position : 0);
    float m[GDN_CONV_TAPS];
#pragma unroll
    for (int i = 0, row = end - 1; i < GDN_CONV_TAPS; i++, row--)
        if (row >= oldest)
            m[i] = kept ? gdn_log_at(&c, row).raw[channel] : raw_channel(c, sequence, row, channel);
#pragma unroll
    for (int i = 0, row = end - 1; i < GDN_CONV_TAPS; i++, row--)
        if (row >= oldest)
            gdn_history_row(&c, slot, sequence.position + row - sequence.first_row)[channel] = m[i];
}

/* A block takes LINES rows of a state as it lies in memory, a thread one place in each. The update
 * is the very operation of the kernel that wrote the log. */
__global__ void __launch_bounds__(GDN_MAX_WIDTH)
    replay_kernel(const __grid_constant__ gdn_call c, const int32_t *kept) {
    gdn_sequence sequence = gdn_sequence_at(&c, blockIdx.x);
    if (sequence.padding) return;
    __shared__ float down[TOKENS][LINES], decay[TOKENS];
    int head = blockIdx.y, first = blockIdx.z * LINES, at = first * blockDim.x + threadIdx.x;
    bool by_value = c.pool.layout == GDN_STATE_VALUE_KEY;
    int lines = min(LINES, (by_value ? c.shape.value_width : c.shape.key_width) - first);
    const float *initial = initial_state(c, sequence, head);
    float s[LINES];
#pragma unroll
    for (int i = 0; i < LINES; i++) s[i] = initial && i < lines ? initial[at + i * blockDim.x] : 0;

    int end = end_of_kept(sequence, kept[blockIdx.x]);
    for (int start = sequence.first_row; start < end; start += TOKENS) {
        auto entry = [&](int token) { return gdn_log_at(&c, min(start + token, end - 1)); };
        auto k = [&](int token) {
            return entry(token).k + gdn_key_head(&c.shape, head) * c.shape.key_width;
        };
        auto u = [&](int token) { return entry(token).u + head * c.shape.value_width; };
        float across[TOKENS];
#pragma unroll
        for (int token = 0; token < TOKENS; token++)
            across[token] = (by_value ? k(token) : u(token))[threadIdx.x];
        __syncthreads();
#pragma unroll 2
        for (int n = threadIdx.x; n < TOKENS * LINES; n += blockDim.x) {
            int token = n / LINES, i = n % LINES;
            down[token][i] = (by_value ? u(token) : k(token))[first + min(i, lines - 1)];
            if (i == 0) decay[token] = entry(token).decay[head];
        }
        __syncthreads();
#pragma unroll
        for (int token = 0; token < TOKENS; token++) {
            if (start + token >= end) break;
#pragma unroll
            for (int i = 0; i < LINES; i++)
                s[i] = fmaf(across[token], down[token][i], s[i] * decay[token]);
        }
    }
    float *final = c.pool.final + gdn_state_offset(&c, sequence.slot, head);
#pragma unroll
    for (int i = 0; i < LINES; i++)
        if (i < lines) final[at + i * blockDim.x] = s[i];
}

} // namespace

cudaError_t remember(const gdn_call &c, const int32_t *kept, cudaStream_t stream) {
    auto start = [&](int count, bool for_snapshots) {
        dim3 blocks(count, SL_DIVIDE_UP(gdn_channels(&c.shape), THREADS));
        return count ? launch(remember_kernel, {blocks, THREADS, 0, stream}, c, kept, for_snapshots)
                     : cudaSuccess;
    };
    cudaError_t error = start(c.batch.snapshots, true);
    return error ? error : start(c.batch.sequences, false);
}

cudaError_t replay(const gdn_call &c, const int32_t *kept, cudaStream_t stream) {
    int lines = c.shape.value_width, line = c.shape.key_width;
    if (c.pool.layout == GDN_STATE_KEY_VALUE) std::swap(lines, line);
    dim3 blocks(c.batch.sequences, c.shape.value_heads, SL_DIVIDE_UP(lines, LINES));
    return launch(replay_kernel, {blocks, line, 0, stream}, c, kept);
}

} // namespace gdn
