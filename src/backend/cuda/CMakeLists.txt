add_library(sluice_backend_cuda STATIC
  attention.c backend.c blas.c drafting.c experts.c graphs.c load.c memory.c parts.c pass.c prompt.c
  stages.c
  attention_decode.cu attention_hopper.cu attention_prefill.cu drafts.cu experts_decode.cu
  experts_prefill.cu fused.cu matvec.cu matvec_batch.cu rows.cu sample.cu weights.cu)
target_compile_definitions(sluice_backend_cuda PRIVATE
  SL_TOOLKIT_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
target_link_libraries(sluice_backend_cuda
  PUBLIC sluice_cuda_layout sluice_mixer sluice_weights sluice_base
         CUDA::cudart_static ${CMAKE_DL_LIBS} m)
