# Every build compiles the harnesses, so that they keep up with the code. Only the build that
# run.py makes, with clang's libFuzzer, links them.
add_library(fuzz_support OBJECT fuzz.c mutate_json.c)
target_link_libraries(fuzz_support PUBLIC PkgConfig::jansson)
add_library(fuzz_readers OBJECT files.c readers.c)
target_link_libraries(fuzz_readers PUBLIC sluice_model sluice_text)
target_link_options(fuzz_readers INTERFACE LINKER:--wrap=mmap,--wrap=munmap)

function(sluice_fuzzer name)
  if(SLUICE_SANITIZE MATCHES fuzzer-no-link)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT fuzz_${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARGN})
endfunction()

foreach(format gguf safetensors tokenizer)
  sluice_fuzzer(${format} fuzz_readers)
endforeach()

add_library(fuzz_model OBJECT model.c)
target_link_libraries(fuzz_model PUBLIC sluice)
target_compile_definitions(fuzz_model
  PRIVATE BUNDLED_MODEL="${PROJECT_SOURCE_DIR}/models/sluice-mini.gguf")
sluice_fuzzer(reply fuzz_model)
sluice_fuzzer(grammar fuzz_model)
sluice_fuzzer(request fuzz_model sluice_server)
