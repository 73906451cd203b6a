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
    matvec::run_block<WIDTH>(matrix, plan, matrix.tiles, blockIdx.x, call, call.out);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_matvec(const sl_tiled_matrix *matrix, const sl_matvec_plan *plan,
                           const sl_matvec *call, cudaStream_t stream) {
    using namespace sluice;
    constexpr int WIDE = SL_MATVEC_MAX_WIDTH;
    auto kernel = plan->width == 1      ? matvec_kernel<1>
                  : plan->width == WIDE ? matvec_kernel<WIDE>
                                        : matvec_kernel<WIDE / 2>;
    launch_shape shape{dim3(plan->grid.blocks, plan->batches), matvec::THREADS,
                       size_t(plan->grid.shared_bytes), stream, true};
    return launch(kernel, shape, *matrix, *plan, *call);
}

bool sl_cuda_overlaps(void) {
    cudaFuncAttributes built{};
    if (cudaFuncGetAttributes(&built, sluice::matvec_kernel<1>)) (void)cudaGetLastError();
    return built.ptxVersion >= gpu::FIRST_ARCH_WITH_OVERLAP;
}
