add_library(gdn STATIC arguments.c gdn.c select.c sized.c status.c values.c)
target_compile_definitions(gdn PRIVATE GDN_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(gdn PRIVATE OpenMP::OpenMP_C m)
add_subdirectory(cpu)
if(SLUICE_HAS_CUDA)
  add_subdirectory(cuda)
endif()

add_library(gdn_reference STATIC EXCLUDE_FROM_ALL reference.c)
target_link_libraries(gdn_reference PRIVATE OpenMP::OpenMP_C m)
# Instrumented, the reference would take half of a sanitized test's time.
target_compile_options(gdn_reference PRIVATE -fno-sanitize=all)
