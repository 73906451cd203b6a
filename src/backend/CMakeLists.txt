add_library(sluice_mixer STATIC mixer.c)
target_link_libraries(sluice_mixer PUBLIC gdn sluice_base)

add_subdirectory(cpu)
add_library(sluice_backend INTERFACE)
target_link_libraries(sluice_backend INTERFACE sluice_backend_cpu)

# Host arithmetic only, so it is built and tested without CUDA too.
add_library(sluice_cuda_layout STATIC cuda/fused_plan.c cuda/layout.c cuda/plan.c)
target_link_libraries(sluice_cuda_layout PUBLIC sluice_weights)

if(SLUICE_HAS_CUDA)
  add_subdirectory(cuda)
  target_link_libraries(sluice_backend INTERFACE sluice_backend_cuda)
endif()
