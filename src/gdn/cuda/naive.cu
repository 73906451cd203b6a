/* The delta rule or the whole mixer, as plainly as it can be written: a block for each sequence and
 * value head, a thread for each row of S. It takes any width and any alignment, and is what the
 * fast kernels are checked against on the device. */
#include "gdn/cuda/mixer.cuh"

namespace gdn {
namespace {

__device__ float input(const gdn_call &c, const gdn_sequence &sequence, int row, int kind, int head,
                       int i) {
    if (!c.conv)
        return read(kind == QUERY ? c.rule.q : kind == KEY ? c.rule.k : c.rule.v, row, head, i);
    int channel = first_channel(c.shape, kind, head) + i;
    auto m = [&](int back) { return raw_channel(c, sequence, row - back, channel); };
    bool logs = c.batch.log && (kind == VALUE || is_first_sibling(c.shape, blockIdx.y));
    if (logs) gdn_log_at(&c, row).raw[channel] = m(0);
    return convolved(taps_of(c, channel), m(3), m(2), m(1), m(0));
}

__device__ float sum_of_products(const float *a, const float *b, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum = fmaf(a[i], b[i], sum);
    return sum;
}

/* Leaves the token's q and k in shared memory. */
__device__ void prepare_keys(const gdn_call &c, const gdn_sequence &sequence, int row, float *q,
                             float *k) {
    int i = threadIdx.x, keys = c.shape.key_width, key_head = gdn_key_head(&c.shape, blockIdx.y);
    if (i < keys) {
        q[i] = input(c, sequence, row, QUERY, key_head, i);
        k[i] = input(c, sequence, row, KEY, key_head, i);
    }
    __syncthreads();
    if (c.rule.flags & GDN_NORMALIZE_QK) {
        float q_factor = inverse_length(sum_of_products(q, q, keys));
        float k_factor = inverse_length(sum_of_products(k, k, keys));
        __syncthreads();
        if (i < keys) q[i] *= q_factor, k[i] *= k_factor;
        __syncthreads();
    }
    if (c.batch.log && i < keys && is_first_sibling(c.shape, blockIdx.y))
        gdn_log_at(&c, row).k[key_head * keys + i] = k[i];
}

/* Advances the thread's row of S, and returns its output. */
__device__ float advance_row(const gdn_call &c, const gdn_sequence &sequence, int row,
                             const float *q, const float *k, float *s) {
    int head = blockIdx.y, i = threadIdx.x, keys = c.shape.key_width;
    gates given(c.rule, row, head);
    float decay = given.decay(c.rule), v = input(c, sequence, row, VALUE, head, i);
    float u = given.beta(c.rule) * fmaf(-decay, sum_of_products(s, k, keys), v);
    for (int j = 0; j < keys; j++) s[j] = fmaf(k[j], u, s[j] * decay);
    if (c.batch.log) gdn_log_at(&c, row).u[head * c.shape.value_width + i] = u;
    if (c.batch.log && i == 0) gdn_log_at(&c, row).decay[head] = decay;
    return sum_of_products(s, q, keys) * c.rule.scale;
}

__global__ void __launch_bounds__(GDN_MAX_WIDTH) naive_kernel(const __grid_constant__ gdn_call c) {
    __shared__ float q[GDN_MAX_WIDTH], k[GDN_MAX_WIDTH], o[GDN_MAX_WIDTH];
    int head = blockIdx.y, i = threadIdx.x, keys = c.shape.key_width, values = c.shape.value_width;
    gdn_sequence sequence = gdn_sequence_at(&c, blockIdx.x);
    if (sequence.padding) {
        for (int row = sequence.first_row; row < sequence.end_row && i < values; row++)
            write(c.rule.out, row, head, i, 0.f);
        return;
    }

    float s[GDN_MAX_WIDTH];
    auto at = [&](int key) {
        return c.pool.layout == GDN_STATE_VALUE_KEY ? i * keys + key : key * values + i;
    };
    auto save = [&](float *state) {
        for (int j = 0; j < keys && i < values && state; j++) state[at(j)] = s[j];
    };
    const float *initial = initial_state(c, sequence, head);
    for (int j = 0; j < keys && i < values; j++) s[j] = initial ? initial[at(j)] : 0;

    int snapshot = gdn_first_snapshot(&c.batch, sequence.first_row);
    for (int row = sequence.first_row; row < sequence.end_row; row++) {
        prepare_keys(c, sequence, row, q, k);
        if (i < values) o[i] = advance_row(c, sequence, row, q, k, s);
        __syncthreads();
        if (i < values) {
            float out = o[i];
            if (c.norm)
                out *= inverse_rms(sum_of_products(o, o, values), values, c.norm_epsilon) *
                       c.norm[i] * silu(read(c.z, row, head, i));
            write(c.rule.out, row, head, i, out);
        }
        for (; snapshot < c.batch.snapshots && c.batch.snapshot_rows[snapshot] == row; snapshot++)
            save(final_state(c, c.batch.snapshot_slots[snapshot], head));
    }
    save(final_state(c, sequence.slot, head));
}

} // namespace

cudaError_t naive(const gdn_call &c, cudaStream_t stream) {
    int threads = max(c.shape.key_width, c.shape.value_width);
    return launch(naive_kernel, {dim3(c.batch.sequences, c.shape.value_heads), threads, 0, stream},
                  c);
}

} // namespace gdn
