add_library(test_drafts STATIC damage.c drafts.c)
target_link_libraries(test_drafts PUBLIC sluice_weights PkgConfig::cmocka)

foreach(name decode folder gguf)
  sluice_test(weights_${name} SOURCES test_${name}.c LIBRARIES test_drafts)
endforeach()

add_executable(decode_blocks decode_blocks.c)
target_link_libraries(decode_blocks PRIVATE sluice_weights)
set_target_properties(decode_blocks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
