/* The chunked kernel, window by window (see chunks.cuh). For the mixer, each window begins with the
 * convolution and ends with the gated norm; those two only stream rows. */
#include "base/sizes.h"
#include "gdn/cuda/chunks.cuh"

namespace gdn {
namespace {

constexpr int WINDOW_CHUNKS = 160;
constexpr int THREADS = 256, WARP_TOKENS = CHUNK / (THREADS / WARP);

/* A block per chunk and head of q, k or v. */
__global__ void __launch_bounds__(THREADS) convolve_kernel(const __grid_constant__ window w) {
    const gdn_call &c = w.c;
    block_chunk mine(w);
    if (mine.place.is_empty() || mine.sequence.padding) return;
    int kind = min(int(blockIdx.y) / c.shape.key_heads, int(VALUE)),
        head = blockIdx.y - kind * c.shape.key_heads;
    int channel = blockIdx.y * WIDTH + lane_index() * 4, first = warp_index() * WARP_TOKENS;
    const gdn_rows &out = kind == QUERY ? c.rule.q : kind == KEY ? c.rule.k : c.rule.v;

    raw_window<WARP_TOKENS> raw(c, mine.sequence, mine.place.row + first, channel);
    convolution conv;
    conv.load(c, channel);
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; i++) {
        float4 x = raw.convolved(conv, i);
        write(out, w.data_row(mine.number, mine.place) + first + i, head, lane_index() * 4, x);
    }
}

/* A block per chunk and value head. */
__global__ void __launch_bounds__(THREADS)
    norm_kernel(const __grid_constant__ window w, const gdn_rows out) {
    const gdn_call &c = w.c;
    block_chunk mine(w);
    if (mine.place.is_empty()) return;
    int head = blockIdx.y, value = lane_index() * 4, first = warp_index() * WARP_TOKENS;
    float4 norm = load4(c.norm + value);
    fetched_quad o[WARP_TOKENS], z[WARP_TOKENS];
    fetch_quads(o, GDN_F32, [&](int i) {
        return address_of(c.rule.out,
                          w.data_row(mine.number, mine.place) + mine.place.nearest(first + i), head,
                          value);
    });
    fetch_quads(z, c.z.type, [&](int i) {
        return address_of(c.z, mine.place.row + mine.place.nearest(first + i), head, value);
    });
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; i++) {
        float4 y = normalized_output(o[i].widen(GDN_F32), norm * silu(z[i].widen(c.z.type)),
                                     c.norm_epsilon);
        if (mine.place.has(first + i))
            write(out, mine.place.row + first + i, head, value,
                  mine.sequence.padding ? float4{} : y);
    }
}

/* Where each part of the workspace begins. */
struct workspace_layout {
    size_t carried[2], keys, factors, staged_q, staged_k, staged_v, bytes = 0;

    workspace_layout(const gdn_shape &shape, int sequences, int rows) {
        size_t chunks = min(first_chunk(sequences, rows), WINDOW_CHUNKS),
               values = gdn_values(&shape);
        for (size_t &states : carried) states = take(values * WIDTH * sizeof(float));
        keys = take(chunks * shape.key_heads * sizeof(chunk_keys));
        factors = take(chunks * shape.value_heads * sizeof(chunk_factors));
        staged_q = take(chunks * CHUNK * gdn_keys(&shape) * sizeof(float));
        staged_k = take(chunks * CHUNK * gdn_keys(&shape) * sizeof(float));
        staged_v = take(chunks * CHUNK * values * sizeof(float));
    }

  private:
    size_t take(size_t size) {
        bytes += size;
        return bytes - size;
    }
};

void stage_rows(window &w, char *workspace, const workspace_layout &layout) {
    gdn_rule &rule = w.c.rule;
    rule.q = {workspace + layout.staged_q, GDN_F32, gdn_keys(&w.c.shape), WIDTH};
    rule.k = {workspace + layout.staged_k, GDN_F32, gdn_keys(&w.c.shape), WIDTH};
    rule.v = rule.out = {workspace + layout.staged_v, GDN_F32, gdn_values(&w.c.shape), WIDTH};
    w.staged = true;
}

cudaError_t run_window(const window &w, const gdn_rows &out, cudaStream_t stream) {
    auto per_head = [&](int heads) {
        return launch_shape{dim3(w.end - w.first, heads), THREADS, 0, stream};
    };
    cudaError_t error = cudaSuccess;
    if (w.staged) error = launch(convolve_kernel, per_head(gdn_channels(&w.c.shape) / WIDTH), w);
    if (!error) error = solve_chunks(w, stream);
    bool hopper = w.c.kernel == GDN_KERNEL_CHUNKED && has_hopper_scan();
    if (!error) error = hopper ? scan_hopper(w, stream) : scan_portable(w, stream);
    if (!error && w.staged) error = launch(norm_kernel, per_head(w.c.shape.value_heads), w, out);
    return error;
}

} // namespace

size_t chunked_workspace_bytes(const gdn_shape &shape, int sequences, int rows) {
    return workspace_layout(shape, sequences, rows).bytes;
}

cudaError_t chunked(const gdn_call &c, void *workspace, cudaStream_t stream) {
    char *base = static_cast<char *>(workspace);
    workspace_layout layout(c.shape, c.batch.sequences, c.batch.rows);
    window w{};
    w.c = c;
    w.keys = reinterpret_cast<chunk_keys *>(base + layout.keys);
    w.factors = reinterpret_cast<chunk_factors *>(base + layout.factors);
    if (c.conv) stage_rows(w, base, layout);

    cudaError_t error = cudaSuccess;
    for (int n = 0, chunks = first_chunk(c.batch.sequences, c.batch.rows); w.end < chunks && !error;
         n++) {
        w.first = w.end;
        w.end = min(w.first + WINDOW_CHUNKS, chunks);
        w.carried_in = w.carried_out;
        w.carried_out = reinterpret_cast<float *>(base + layout.carried[n % 2]);
        error = run_window(w, c.rule.out, stream);
    }
    return error;
}

} // namespace gdn
