/* What the decode and the recurrent kernel share: a head's state in registers, and the blocks that
 * hold it. Rows of S never interact, so a head can be spread over SLICES blocks, which meet only
 * for the gated norm. Four slices put four times the multiprocessors on a small batch. */
#pragma once

#include "base/cuda/barrier.cuh"
#include "gdn/cuda/mixer.cuh"

namespace gdn {

constexpr int ROW_LANES = 8, QUADS = WIDTH / 4, MOST_SLICES = 4;

/* After QUERY, KEY and VALUE: the warp that prepares g, beta and z, and writes the output. */
constexpr int GATES = 3, ROLES = 4;

struct token_inputs {
    float4 qkv[3][QUADS];
    float decay, beta;
};

/* Eight lanes share ROWS neighbouring rows of S, and each load of q and k serves them all. */
template <int ROWS>
class state_rows {
  public:
    int first_value;

    /* The thread's rows in the n-th run of blockDim.x threads. */
    __device__ explicit state_rows(int n)
        : first_value((n * blockDim.x + threadIdx.x) / ROW_LANES * ROWS) {}

    static __device__ bool is_leader() { return threadIdx.x % ROW_LANES == 0; }

    /* Only starts the loads: nothing waits for them before settle(). */
    __device__ void fetch(const float *state, gdn_state_layout layout) {
        if (layout == GDN_STATE_VALUE_KEY) {
            for_each_quad([&](int at, float4 &quad) {
                quad = __ldcg(reinterpret_cast<const float4 *>(state + at));
            });
            return;
        }
        for_each_key([&](int at, float *values) {
            if constexpr (ROWS == 1)
                values[0] = __ldcg(state + at);
            else
                *reinterpret_cast<float2 *>(values) =
                    __ldcg(reinterpret_cast<const float2 *>(state + at));
        });
    }

    /* A fresh sequence's state is fetched too, so as not to wait for its position. */
    __device__ void fetch_initial(const gdn_call &c, int slot, int head) {
        if (c.pool.initial) fetch(c.pool.initial + gdn_state_offset(&c, slot, head), c.pool.layout);
    }

    __device__ void settle(gdn_state_layout layout, bool fresh) {
        if (ROWS > 1 && layout == GDN_STATE_KEY_VALUE) {
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                float4 a = s[i][0], b = s[i][ROWS - 1];
                s[i][0] = {a.x, a.z, b.x, b.z}, s[i][ROWS - 1] = {a.y, a.w, b.y, b.w};
            }
        }
        if (fresh) for_each_quad([](int, float4 &quad) { quad = {}; });
    }

    /* To NULL, nothing. */
    __device__ void store(float *state, gdn_state_layout layout) {
        if (!state) return;
        if (layout == GDN_STATE_VALUE_KEY) {
            for_each_quad([&](int at, float4 &quad) {
                __stcg(reinterpret_cast<float4 *>(state + at), quad);
            });
            return;
        }
#pragma unroll
        for (int key = 0; key < 4 * HELD; key++) {
            float *at = state + (first_key(key / 4) + key % 4) * WIDTH + first_value;
            auto entry = [&](int r) {
                return reinterpret_cast<const float *>(&s[key / 4][r])[key % 4];
            };
            if constexpr (ROWS == 1)
                *at = entry(0);
            else
                *reinterpret_cast<float2 *>(at) = {entry(0), entry(1)};
        }
    }

    struct step {
        float u[ROWS], out[ROWS];
    };

    __device__ step advance(const token_inputs &token, float scale) {
        const float4 *q = token.qkv[QUERY] + threadIdx.x % ROW_LANES,
                     *k = token.qkv[KEY] + threadIdx.x % ROW_LANES;
        const float *v = reinterpret_cast<const float *>(token.qkv[VALUE]) + first_value;
        step result;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            float recalled[2] = {}, out[2] = {}; /* two chains, to halve the latency */
#pragma unroll
            for (int i = 0; i < HELD; i++)
                recalled[i % 2] = dot(s[i][r], k[i * ROW_LANES], recalled[i % 2]);
            result.u[r] = token.beta *
                          fmaf(-token.decay, lane_sum<ROW_LANES>(recalled[0] + recalled[1]), v[r]);
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                s[i][r] = multiply_add(k[i * ROW_LANES], result.u[r], s[i][r] * token.decay);
                out[i % 2] = dot(s[i][r], q[i * ROW_LANES], out[i % 2]);
            }
            result.out[r] = lane_sum<ROW_LANES>(out[0] + out[1]) * scale;
        }
        return result;
    }

  private:
    static constexpr int HELD = QUADS / ROW_LANES;
    static_assert(ROWS <= 2, "the transposed layout moves rows in pairs");

    static __device__ int first_key(int i) {
        return 4 * (i * ROW_LANES + threadIdx.x % ROW_LANES);
    }

    template <typename Visit>
    __device__ void for_each_quad(Visit visit) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
#pragma unroll
            for (int i = 0; i < HELD; i++) visit((first_value + r) * WIDTH + first_key(i), s[i][r]);
    }

    /* The registers, in order, as ROWS values for each key. */
    template <typename Visit>
    __device__ void for_each_key(Visit visit) {
#pragma unroll
        for (int key = 0; key < 4 * HELD; key++)
            visit((first_key(key / 4) + key % 4) * WIDTH + first_value,
                  reinterpret_cast<float *>(s) + key * ROWS);
    }

    float4 s[HELD][ROWS] = {};
};

/* Collects whole heads of o in the blocks that normalize them. Across a cluster, values travel as
 * messages to a barrier: a cluster-wide release would wait for every store to global memory too. */
template <int SLICES>
struct mailbox {
    barrier arrived;

    __device__ void open([[maybe_unused]] int round) {
#if __CUDA_ARCH__ >= 900
        if (SLICES == 1) return;
        if (threadIdx.x == 0 && round == 0) {
            arrived.initialize(1);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
    }

    /* After a block barrier, waits until every block of the head has opened the round, in which
     * this one will receive `floats` values. */
    __device__ void expect([[maybe_unused]] int floats) {
#if __CUDA_ARCH__ >= 900
        if (SLICES == 1) return;
        if (threadIdx.x == 0) arrived.arrive_expecting(floats * sizeof(float));
        asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
    }

    /* Writes to the same place in the shared memory of block `slice`. */
    __device__ void send([[maybe_unused]] int slice, float *to, float value) {
        if (SLICES == 1) *to = value;
#if __CUDA_ARCH__ >= 900
        if (SLICES > 1)
            asm volatile(
                "{ .reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %2; "
                "mapa.shared::cluster.u32 done, %1, %2;"
                "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], %3, [done]; }" ::
                    "r"(shared_address(to)),
                "r"(arrived.address()), "r"(slice), "f"(value));
#endif
    }

    /* Called by the whole block. */
    __device__ void receive(int round) const {
        if (SLICES == 1)
            __syncthreads();
        else
            arrived.wait(round % 2);
    }

    /* After the last round. No block of a cluster may end while messages are on their way. */
    static __device__ void close() {
#if __CUDA_ARCH__ >= 900
        if (SLICES > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
#endif
    }
};

/* Slices pay while the batch is small. Those of the mixer need clusters, which only Hopper code
 * uses. */
template <typename Kernel>
bool should_slice(Kernel sliced, const gdn_call &c, int count) {
    constexpr int HOPPER = 90, MOST_SLICED_HEADS = 128;
    cudaFuncAttributes built;
    return int64_t(count) * c.shape.value_heads <= MOST_SLICED_HEADS &&
           (!c.conv || (!cudaFuncGetAttributes(&built, sliced) && built.ptxVersion == HOPPER));
}

} // namespace gdn
