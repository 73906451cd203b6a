add_library(grammar_support OBJECT ../chat_support.c random_schema.c support.c validator.c)
target_link_libraries(grammar_support
  PUBLIC sluice_text test_drafts PkgConfig::cmocka PkgConfig::text_libraries)
foreach(name schemas replies random)
  sluice_test(grammar_${name} SOURCES test_${name}.c LIBRARIES grammar_support)
endforeach()

add_executable(bench_masks ${PROJECT_SOURCE_DIR}/bench/masks.c)
target_link_libraries(bench_masks PRIVATE sluice_text)
set_target_properties(bench_masks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
