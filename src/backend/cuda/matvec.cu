/* The mat-vec of a plain matrix (see matvec.cuh). */
#include "backend/cuda/matvec.cuh"

namespace sluice {
namespace {

__global__ void __launch_bounds__(matvec::THREADS, 2)
    matvec_kernel(const __grid_constant__ sl_tiled_matrix matrix,
                  const __grid_constant__ sl_matvec call) {
    let_next_launch_start();
    if (blockIdx.x >= matrix.blocks) return matvec::hold_place();
    matvec::run_block(matrix, matrix.tiles, blockIdx.x, call, call.out);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_matvec(const sl_tiled_matrix *matrix, const sl_matvec *call,
                           cudaStream_t stream) {
    using namespace sluice;
    launch_shape shape{
        dim3(SL_MAX(matrix->blocks, call->least.blocks), call->rows), matvec::THREADS,
        size_t(SL_MAX(matrix->shared_bytes, call->least.shared_bytes)), stream, true};
    return launch(matvec_kernel, shape, *matrix, *call);
}

bool sl_cuda_overlaps(void) {
    cudaFuncAttributes built{};
    if (cudaFuncGetAttributes(&built, sluice::matvec_kernel)) (void)cudaGetLastError();
    return built.ptxVersion >= gpu::FIRST_ARCH_WITH_OVERLAP;
}
