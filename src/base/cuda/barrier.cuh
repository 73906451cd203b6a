/* Barriers in shared memory, and the bulk copies (sm_90 and later) that report to them. */
#pragma once

#include "base/cuda/mma.cuh"

namespace gpu {

/* A phase ends when all arrivals, and all bytes announced with them, have come. */
struct barrier {
    uint64_t bits;

    __device__ void initialize(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive() {
        asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address())
                     : "memory");
    }

    /* Arrives once the thread's earlier copy_async calls have finished. */
    __device__ void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
    }

    /* One arrival for all lanes. It and the next have no branch, which would make the compiler
     * doubt that the warp stays together. */
    __device__ void arrive_as_warp() {
        __syncwarp();
        asm volatile("{ .reg .b64 state; .reg .pred first; setp.eq.u32 first, %1, 0;"
                     "@first mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()),
                     "r"(lane_index())
                     : "memory");
    }

    /* At the same barrier in a block of the cluster. */
    __device__ void arrive_in(int block, bool wanted) {
        asm volatile("{ .reg .b32 there; .reg .pred wanted; setp.ne.u32 wanted, %2, 0;"
                     "mapa.shared::cluster.u32 there, %0, %1;"
                     "@wanted mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(address()),
                     "r"(block), "r"(int(wanted))
                     : "memory");
    }

    __device__ void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()),
                     "r"(bytes)
                     : "memory");
    }

    /* For the end of an even (0) or odd (1) phase. */
    __device__ void wait(int parity) const {
#if __CUDA_ARCH__ >= 900
#define GPU_POLL "mbarrier.try_wait"
#else
#define GPU_POLL "mbarrier.test_wait"
#endif
        uint32_t ended;
        do
            asm volatile("{ .reg .pred p;" GPU_POLL ".parity.shared.b64 p, [%1], %2;"
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(ended)
                         : "r"(address()), "r"(parity)
                         : "memory");
        while (!ended);
#undef GPU_POLL
    }

    __device__ uint32_t address() const {
        return shared_address(this);
    }
};

/* The block's numbered barriers, for a meeting of THREADS of its threads. Number 0 is taken. */
template <int THREADS>
__device__ void wait_at(int number) {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
}

template <int THREADS>
__device__ void arrive_at(int number) {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
}

/* Orders the thread's reads and writes of shared memory before later bulk copies and warpgroup
 * products, which reach it by another path. */
__device__ inline void fence_shared_accesses() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/* L2 policies. What is read once must not push out what is read again. */
enum class cache_use : uint64_t { again = 0x1000000000000000, once = 0x12F0000000000000 };

#if __CUDA_ARCH__ >= 900
/* True in one lane of the warp. */
__device__ inline bool is_elected_lane() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

__device__ inline void prefetch_bulk(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/* On sm_120 the cluster form, which older toolkits need, becomes a slow call. */
#if __CUDA_ARCH__ >= 1200
#define GPU_COPY_BULK "cp.async.bulk.shared::cta"
#else
#define GPU_COPY_BULK "cp.async.bulk.shared::cluster"
#endif

template <cache_use USE>
__device__ void copy_bulk(void *to, const void *from, int bytes, barrier &done) {
    asm volatile(GPU_COPY_BULK ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
                               " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(done.address()), "l"(uint64_t(USE))
                 : "memory");
}
#undef GPU_COPY_BULK

/* Like __syncthreads for a whole cluster, after which its blocks may use each other's barriers. */
__device__ inline void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                     : "memory");
}
#endif

} // namespace gpu
