add_library(test_drafts STATIC damage.c drafts.c)
target_link_libraries(test_drafts PUBLIC sluice_weights PkgConfig::cmocka)

foreach(name decode folder gguf)
  sluice_test(weights_${name} SOURCES test_${name}.c LIBRARIES test_drafts)
endforeach()
