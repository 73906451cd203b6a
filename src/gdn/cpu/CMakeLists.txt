include(${PROJECT_SOURCE_DIR}/cmake/simd.cmake)
target_sources(gdn PRIVATE mixer.c)
sluice_simd_sources(gdn head.c)
