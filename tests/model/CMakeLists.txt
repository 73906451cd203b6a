add_library(test_tiny STATIC tiny.c)
target_link_libraries(test_tiny PUBLIC sluice_model test_drafts)
foreach(name dflash experts folder gguf mtp)
  sluice_test(describe_${name} SOURCES test_describe_${name}.c LIBRARIES test_tiny)
endforeach()

add_executable(print_drafts print_drafts.c)
target_link_libraries(print_drafts PRIVATE sluice)
set_target_properties(print_drafts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
