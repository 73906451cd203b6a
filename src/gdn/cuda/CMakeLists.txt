target_sources(gdn PRIVATE
  chunk_solve.cu chunked.cu decode.cu keep.cu naive.cu ops.cu recurrent.cu
  scan_hopper.cu scan_portable.cu steps.cu)
target_link_libraries(gdn PRIVATE CUDA::cudart_static)
