/* Launching a kernel, optionally before the one ahead of it has ended. */
#pragma once

#include <cuda_runtime.h>

namespace gpu {

constexpr int FIRST_ARCH_WITH_OVERLAP = 90;

struct launch_shape {
    dim3 blocks;
    int threads;
    size_t shared_bytes;
    cudaStream_t stream;
    bool overlap = false; /* the kernel calls wait_for_inputs() before it touches shared data */
    int cluster = 1;      /* blocks along z that run together and share memory (sm_90) */
};

/* Lets the next launch on the stream start, if that asked to overlap. */
__device__ inline void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Returns once the launch ahead has ended and its writes are visible. Read those with __ldcg: the
 * compiler may move an ordinary load of const data above this call. */
__device__ inline void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), const launch_shape &shape,
                   const Arguments &...arguments) {
    cudaFuncAttributes built;
    cudaError_t error = cudaFuncGetAttributes(&built, kernel);
    if (!error && shape.shared_bytes > size_t(built.maxDynamicSharedSizeBytes))
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     int(shape.shared_bytes));
    /* Kernels share a multiprocessor only if they agree on how its cache is divided. */
    if (!error && shape.overlap && built.preferredShmemCarveout != cudaSharedmemCarveoutMaxShared)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                     cudaSharedmemCarveoutMaxShared);
    if (error) return error;

    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config{shape.blocks, dim3(shape.threads), shape.shared_bytes,
                              shape.stream, attributes,          0};
    /* Code built for an older target has no wait in it, even when it runs on a newer card. */
    if (shape.overlap && built.ptxVersion >= FIRST_ARCH_WITH_OVERLAP) {
        cudaLaunchAttribute &overlap = attributes[config.numAttrs++];
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
        cudaLaunchAttribute &cluster = attributes[config.numAttrs++];
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {1, 1, unsigned(shape.cluster)};
    }
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Whether the code that the current GPU runs for a kernel can have blocks of this size. */
template <typename... Parameters>
bool allows_threads(void (*kernel)(Parameters...), int threads) {
    cudaFuncAttributes built{};
    if (cudaFuncGetAttributes(&built, kernel)) (void)cudaGetLastError();
    return built.maxThreadsPerBlock >= threads;
}

/* The launch's dynamic shared memory, as a T. */
template <typename T>
__device__ inline T &shared_memory() {
    extern __shared__ __align__(1024) unsigned char dynamic_shared[];
    return *reinterpret_cast<T *>(dynamic_shared);
}

} // namespace gpu
