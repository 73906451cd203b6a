foreach(name dflash experts folder gguf mtp)
  sluice_test(describe_${name} SOURCES test_describe_${name}.c tiny.c
              LIBRARIES sluice_model test_drafts)
endforeach()

add_executable(print_drafts print_drafts.c)
target_link_libraries(print_drafts PRIVATE sluice)
set_target_properties(print_drafts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
