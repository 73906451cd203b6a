target_sources(gdn PRIVATE decode.cu prefill.cu chunk_solve.cu chunk_scan.cu)
target_link_libraries(gdn PRIVATE CUDA::cudart_static)
