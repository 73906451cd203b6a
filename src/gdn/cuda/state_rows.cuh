/* What the decode and the recurrent kernel share: a head's state in registers, and the blocks that
 * hold it. Rows of S never interact, so a head can be spread over SLICES blocks, which meet only
 * for the gated norm. Four slices put four times the multiprocessors on a small batch. */
#pragma once

#include "gdn/cuda/mixer.cuh"

namespace gdn {

constexpr int ROW_LANES = 8, QUADS = WIDTH / 4, MOST_SLICES = 4;

template <int SLICES>
constexpr int SLICE_THREADS = WIDTH / 2 * ROW_LANES / SLICES;

/* After QUERY, KEY and VALUE: the warp that prepares g, beta and z, and writes the output. */
constexpr int GATES = 3, ROLES = 4;

struct token_inputs {
    float4 qkv[3][QUADS];
    float decay, beta;
};

/* Eight lanes share two neighbouring rows of S, so each load of q and k serves both. */
class state_rows {
  public:
    int first_value;

    /* The thread's rows in the n-th run of blockDim.x threads. */
    __device__ explicit state_rows(int n) : first_value((n * blockDim.x + threadIdx.x) / ROW_LANES * 2) {}

    static __device__ bool is_leader() { return threadIdx.x % ROW_LANES == 0; }

    /* The state of a fresh sequence is loaded too, so as not to wait for its position. */
    __device__ void load_initial(const gdn_call &c, int slot) {
        if (c.pool.initial) load(c.pool.initial + gdn_state_offset(&c, slot, blockIdx.y), c.pool.layout);
    }

    __device__ void clear_if(bool fresh) {
        for_each_quad([&](int, float4 &quad) { quad = fresh ? float4{} : quad; });
    }

    __device__ void load(const float *state, gdn_state_layout layout) {
        if (layout == GDN_STATE_VALUE_KEY)
            for_each_quad([&](int at, float4 &quad) {
                quad = __ldcs(reinterpret_cast<const float4 *>(state + at));
            });
        else
            for_each_key([&](int at, float &upper, float &lower) {
                float2 pair = __ldcs(reinterpret_cast<const float2 *>(state + at));
                upper = pair.x, lower = pair.y;
            });
    }

    /* To NULL, nothing. */
    __device__ void store(float *state, gdn_state_layout layout) {
        if (!state) return;
        if (layout == GDN_STATE_VALUE_KEY)
            for_each_quad([&](int at, float4 &quad) { store4(state + at, quad); });
        else
            for_each_key([&](int at, float &upper, float &lower) {
                *reinterpret_cast<float2 *>(state + at) = {upper, lower};
            });
    }

    struct step {
        float2 u, out;
    };

    __device__ step advance(const token_inputs &token, float scale) {
        const float4 *q = token.qkv[QUERY] + threadIdx.x % ROW_LANES,
                     *k = token.qkv[KEY] + threadIdx.x % ROW_LANES;
        const float *v = reinterpret_cast<const float *>(token.qkv[VALUE]) + first_value;
        float recalled[2] = {}, u[2], out[2] = {};
#pragma unroll
        for (int i = 0; i < HELD; i++)
#pragma unroll
            for (int r = 0; r < 2; r++) recalled[r] = dot(s[r][i], k[i * ROW_LANES], recalled[r]);
#pragma unroll
        for (int r = 0; r < 2; r++)
            u[r] = token.beta * fmaf(-token.decay, lane_sum<ROW_LANES>(recalled[r]), v[r]);
#pragma unroll
        for (int i = 0; i < HELD; i++)
#pragma unroll
            for (int r = 0; r < 2; r++) {
                s[r][i] = multiply_add(k[i * ROW_LANES], u[r], s[r][i] * token.decay);
                out[r] = dot(s[r][i], q[i * ROW_LANES], out[r]);
            }
        return {{u[0], u[1]},
                {lane_sum<ROW_LANES>(out[0]) * scale, lane_sum<ROW_LANES>(out[1]) * scale}};
    }

  private:
    static constexpr int HELD = QUADS / ROW_LANES;

    static __device__ int first_key(int i) {
        return 4 * (i * ROW_LANES + threadIdx.x % ROW_LANES);
    }

    template <typename Visit>
    __device__ void for_each_quad(Visit visit) {
#pragma unroll
        for (int r = 0; r < 2; r++)
#pragma unroll
            for (int i = 0; i < HELD; i++)
                visit((first_value + r) * WIDTH + first_key(i), s[r][i]);
    }

    template <typename Visit>
    __device__ void for_each_key(Visit visit) {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            int at = first_key(i) * WIDTH + first_value;
            visit(at, s[0][i].x, s[1][i].x);
            visit(at + WIDTH, s[0][i].y, s[1][i].y);
            visit(at + 2 * WIDTH, s[0][i].z, s[1][i].z);
            visit(at + 3 * WIDTH, s[0][i].w, s[1][i].w);
        }
    }

    float4 s[2][HELD] = {};
};

/* The blocks of one head of the mixer: one, or a cluster. */
template <int SLICES>
struct team {
    /* Comes first. A block's memory may be written only once that block has started. */
    static __device__ void announce() {
#if __CUDA_ARCH__ >= 900
        if (SLICES > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
    }

    /* Publishes the thread's writes to those that wait(). */
    static __device__ void arrive() {
#if __CUDA_ARCH__ >= 900
        if (SLICES > 1) asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
    }

    /* For all to have announced themselves or arrived. */
    static __device__ void wait() {
#if __CUDA_ARCH__ >= 900
        if (SLICES > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
        if (SLICES == 1) __syncthreads();
    }

    /* Writes to the same place in the shared memory of block `slice`. */
    static __device__ void send([[maybe_unused]] int slice, float *to, float2 value) {
#if __CUDA_ARCH__ >= 900
        if (SLICES > 1) to = static_cast<float *>(__cluster_map_shared_rank(to, slice));
#endif
        *reinterpret_cast<float2 *>(to) = value;
    }
};

/* Slices pay while the batch is small. Those of the mixer need clusters, which only Hopper code uses. */
template <typename Kernel>
bool should_slice(Kernel sliced, const gdn_call &c, int count) {
    constexpr int HOPPER = 90, MOST_SLICED_HEADS = 128;
    cudaFuncAttributes built;
    return int64_t(count) * c.shape.value_heads <= MOST_SLICED_HEADS &&
           (!c.conv || (!cudaFuncGetAttributes(&built, sliced) && built.ptxVersion == HOPPER));
}

inline launch_shape head_blocks(const gdn_call &c, int count, int slices, int threads, cudaStream_t stream) {
    return {dim3(count, c.shape.value_heads, slices), threads, 0, stream, false, c.conv ? slices : 1};
}

} // namespace gdn
