/* The mat-vec of a plain matrix (see matvec.cuh). */
#include "backend/cuda/matvec.cuh"

namespace sluice {
namespace {

template <int WIDTH>
__global__ void __launch_bounds__(matvec::THREADS, WIDTH == 1 ? 2 : 1)
    matvec_kernel(const __grid_constant__ sl_tiled_matrix matrix,
                  const __grid_constant__ sl_matvec_plan plan,
                  const __grid_constant__ sl_matvec call) {
    let_next_launch_start();
    if (blockIdx.x >= plan.blocks) return matvec::hold_place();
    matvec::run_block<WIDTH>(
        matrix, plan, [] { return 0; }, blockIdx.x, call, call.out);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_matvec(const sl_tiled_matrix *matrix, const sl_matvec_plan *plan,
                           const sl_matvec *call, cudaStream_t stream) {
    using namespace sluice;
    auto kernel = plan->width == 1 ? matvec_kernel<1> : matvec_kernel<SL_MATVEC_MAX_WIDTH>;
    launch_shape shape{dim3(plan->grid.blocks, plan->batches), matvec::THREADS,
                       size_t(plan->grid.shared_bytes), stream, true};
    return launch(kernel, shape, *matrix, *plan, *call);
}

cudaError_t sl_cuda_multiply_rows(const sl_tiled_matrix *matrix, const sl_matvec *call,
                                  const sl_gpu_traits *gpu, cudaStream_t stream) {
    bool many = call->rows >= SL_BATCH_LEAST_ROWS;
    sl_tiled_matrix plain = many ? sl_parts_of(matrix, false) : *matrix,
                    batched = sl_parts_of(matrix, true);
    sl_matvec_plan plan;
    if (plain.part_count) {
        if (!sl_plan_matvec(&plain, call->rows, gpu, &plan)) return cudaErrorLaunchOutOfResources;
        /* Every other mat-vec accumulates, which is enough to spread them all. */
        if (call->accumulate) plan.grid = sl_spread(plan.grid, plan.batches, gpu);
        if (cudaError_t error = sl_cuda_matvec(&plain, &plan, call, stream)) return error;
    }
    if (!many || !batched.part_count) return cudaSuccess;
    plan = sl_plan_batch(&batched, call->rows, gpu);
    return sl_cuda_matvec_batch(&batched, &plan, call, stream);
}

bool sl_cuda_overlaps(void) {
    cudaFuncAttributes built{};
    if (cudaFuncGetAttributes(&built, sluice::matvec_kernel<1>)) (void)cudaGetLastError();
    return built.ptxVersion >= gpu::FIRST_ARCH_WITH_OVERLAP;
}
