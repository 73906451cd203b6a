/* Streams weights from the mapped file to the GPU, which repacks them. */
#include "backend/cuda/state.h"
#include "base/sizes.h"

#include <stdlib.h>

/* Adds a weight to the back end's list, with `bytes` of zeroed device memory. */
static sluice_status add_weight(sl_cuda *cuda, size_t bytes, sl_cuda_weight **weight, void **memory,
                                sluice_error *error) {
    *memory = sl_arena_take(&cuda->arena, bytes, 1);
    if (cuda->arena.used > cuda->arena_bytes)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "more weights were loaded than were planned");
    *weight = calloc(1, sizeof **weight);
    if (!*weight) return sl_out_of_memory(error);
    (*weight)->next = cuda->weights;
    cuda->weights = *weight;
    return SLUICE_OK;
}

static cudaError_t upload_tensor(const sl_cuda *cuda, const sl_tiled_matrix *matrix,
                                 const sl_tensor *tensor, int first_row) {
    size_t row_bytes = sl_row_bytes(tensor->type, (size_t)tensor->columns);
    size_t fitting = cuda->buffers.work_bytes / row_bytes;
    sl_tensor piece = {
        .type = tensor->type, .columns = tensor->columns, .data = cuda->buffers.work};
    cudaError_t result = cudaSuccess;
    for (int row = 0; row < tensor->rows && !result; row += piece.rows) {
        piece.rows = (int)SL_MIN(fitting, (size_t)(tensor->rows - row));
        result = cudaMemcpyAsync(cuda->buffers.work, (const char *)tensor->data + row * row_bytes,
                                 piece.rows * row_bytes, cudaMemcpyHostToDevice, cuda->stream);
        if (!result) result = sl_cuda_repack(matrix, &piece, first_row + row, cuda->stream);
    }
    return result;
}

static cudaError_t upload_expert(const sl_cuda *cuda, sl_tiled_matrix matrix, const sl_stack *stack,
                                 int expert) {
    sl_stack one = sl_expert_of(stack, expert);
    matrix.tiles += expert * matrix.bytes;
    cudaError_t result = cudaSuccess;
    for (int i = 0, row = 0; i < one.count && !result; row += one.parts[i++].rows)
        result = upload_tensor(cuda, &matrix, &one.parts[i], row);
    return result ? result : sl_cuda_measure(&matrix, cuda->buffers.largest_weight, cuda->stream);
}

static cudaError_t upload_stack(const sl_cuda *cuda, sl_tiled_matrix *matrix,
                                const sl_stack *stack) {
    float *largest = cuda->buffers.largest_weight;
    cudaError_t result = cudaMemsetAsync(largest, 0, sizeof *largest, cuda->stream);
    for (int expert = 0; expert < SL_MAX(stack->experts, 1) && !result; expert++)
        result = upload_expert(cuda, *matrix, stack, expert);
    if (!result)
        result = cudaMemcpyAsync(&matrix->largest, largest, sizeof *largest, cudaMemcpyDeviceToHost,
                                 cuda->stream);
    return result ? result : cudaStreamSynchronize(cuda->stream);
}

sluice_status sl_cuda_load_matrix(sl_backend *backend, const sl_stack *stack,
                                  const sl_matrix **matrix, sluice_error *error) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_tiled_matrix tiled = sl_tile_layout(stack);
    sl_matvec_plan plan;
    bool meets_matvec = !stack->fuses || sl_cuda_fuses_by_matvec(cuda);
    if (meets_matvec && !sl_plan_matvec(&tiled, 1, &cuda->gpu, &plan))
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                       "a matrix of %d columns needs %d KiB of shared memory, and this GPU has %d",
                       tiled.columns, plan.grid.shared_bytes / 1024,
                       cuda->gpu.block_shared_bytes / 1024);
    sl_cuda_weight *weight;
    void *tiles;
    SL_TRY(add_weight(cuda, backend->ops->matrix_bytes(stack), &weight, &tiles, error));
    weight->matrix = tiled;
    weight->matrix.tiles = tiles;
    *matrix = (const sl_matrix *)weight;
    return sl_cuda_check(upload_stack(cuda, &weight->matrix, stack), error);
}

sluice_status sl_cuda_load_vector(sl_backend *backend, const float *values, int count,
                                  const sl_vector **vector, sluice_error *error) {
    sl_cuda *cuda = (sl_cuda *)backend;
    size_t bytes = (size_t)count * sizeof *values;
    sl_cuda_weight *weight;
    void *memory;
    SL_TRY(add_weight(cuda, bytes, &weight, &memory, error));
    double squares = 0;
    for (int i = 0; i < count; i++) {
        squares += (double)values[i] * values[i];
        weight->vector.largest = fmaxf(weight->vector.largest, fabsf(values[i]));
    }
    weight->vector.length = (float)sqrt(squares);
    weight->vector.values = memory;
    *vector = (const sl_vector *)weight;
    return sl_cuda_copy(cuda, memory, values, bytes, error);
}
