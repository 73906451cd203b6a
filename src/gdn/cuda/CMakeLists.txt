target_sources(gdn PRIVATE
  chunk_scan.cu chunk_solve.cu chunked.cu decode.cu keep.cu naive.cu ops.cu recurrent.cu steps.cu)
target_link_libraries(gdn PRIVATE CUDA::cudart_static)
