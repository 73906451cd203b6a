include(${PROJECT_SOURCE_DIR}/cmake/simd.cmake)
target_sources(gdn PRIVATE ops.c)
sluice_simd_sources(gdn burst.c head.c)
