# sluice_simd_sources(TARGET files...) compiles the files once for each instruction set of
# src/base/simd_sets.h, and adds all the copies to TARGET.
include_guard(GLOBAL)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" SLUICE_X86_64)

function(sluice_simd_sources target)
  set(sets portable)
  if(SLUICE_X86_64)
    list(APPEND sets avx2 avx512)
  endif()
  set(avx2 -DSL_SIMD_AVX2 -mavx2 -mfma -mf16c)
  set(avx512 -DSL_SIMD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma)
  foreach(set IN LISTS sets)
    add_library(${target}_${set} OBJECT ${ARGN})
    # Without contraction, every unrolling of a loop rounds alike.
    target_compile_options(${target}_${set} PRIVATE -ffp-contract=off ${${set}})
    if(SLUICE_SANITIZE)
      # A report needs only line numbers, and tracking variables is most of the time to compile.
      target_compile_options(${target}_${set} PRIVATE -O2 -g1)
      # Watching the scope of a kernel's sums keeps them out of registers: 1.7 times the time.
      target_compile_options(${target}_${set} PRIVATE
        $<$<C_COMPILER_ID:GNU>:-fno-sanitize-address-use-after-scope>)
      # With UBSan, GCC 12 gives wrong products after it has rewritten the loops' addresses.
      target_compile_options(${target}_${set} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-ivopts>)
      # ThreadSanitizer does not understand libgomp, so it runs only where these have one thread.
      target_compile_options(${target}_${set} PRIVATE -fno-sanitize=thread)
    endif()
    if(SLUICE_SANITIZE MATCHES fuzzer)
      # No fuzzer runs a kernel, and instrumenting them is a third of that build.
      target_compile_options(${target}_${set} PRIVATE -fno-sanitize=all -O0)
    endif()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${set}>)
  endforeach()
endfunction()
