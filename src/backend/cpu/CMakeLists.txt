include(${PROJECT_SOURCE_DIR}/cmake/simd.cmake)
add_library(sluice_backend_cpu STATIC
            attention.c backend.c drafter.c experts.c gdn.c head.c host.c layout.c matrix.c
            parts.c routing.c sampler.c stages.c tiles.c)
target_link_libraries(sluice_backend_cpu PUBLIC sluice_mixer sluice_weights sluice_base
                                         PRIVATE OpenMP::OpenMP_C m)
sluice_simd_sources(sluice_backend_cpu kernels/append.c kernels/attend.c kernels/multiply_codes.c
                    kernels/multiply_floats.c kernels/rows.c kernels/table.c)
if(SLUICE_SANITIZE)
  set_source_files_properties(kernels/multiply_codes.c PROPERTIES COMPILE_DEFINITIONS SL_SIMD_ROLLED)
endif()
