pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# sluice_test(NAME SOURCES files... LIBRARIES targets...) adds the cmocka program test_NAME.
# A program that cannot run on this machine exits with 77, which CTest reports as skipped.
function(sluice_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBRARIES} PkgConfig::cmocka m)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # As in the program itself: with OpenMP's long spins, a busy machine is twenty times slower.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT GOMP_SPINCOUNT=1000)
endfunction()

# The same for a test that needs a GPU: test_NAME_cuda, labelled "gpu". See support/device.h.
function(sluice_gpu_test name)
  if(SLUICE_HAS_CUDA)
    sluice_test(${name}_cuda ${ARGN} CUDA::cudart_static)
    target_compile_definitions(test_${name}_cuda PRIVATE TEST_ON_GPU)
    set_tests_properties(${name}_cuda PROPERTIES LABELS gpu)
  endif()
endfunction()

# sluice_test_support(NAME SOURCES files... LIBRARIES targets...) compiles what several tests share
# once for each device, as the libraries test_NAME and test_NAME_cuda.
function(sluice_test_support name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_library(test_${name} STATIC ${arg_SOURCES})
  target_link_libraries(test_${name} PUBLIC ${arg_LIBRARIES} PkgConfig::cmocka)
  if(SLUICE_HAS_CUDA)
    add_library(test_${name}_cuda STATIC ${arg_SOURCES})
    target_link_libraries(test_${name}_cuda
      PUBLIC ${arg_LIBRARIES} PkgConfig::cmocka CUDA::cudart_static)
    target_compile_definitions(test_${name}_cuda PRIVATE TEST_ON_GPU)
  endif()
endfunction()

foreach(part gdn weights backend model text engine server cli fuzz)
  add_subdirectory(${part})
endforeach()
