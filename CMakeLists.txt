cmake_minimum_required(VERSION 3.22)
project(sluice VERSION 0.1.0 LANGUAGES C)

option(SLUICE_CUDA "Build the CUDA back end when nvcc is found" ON)
option(SLUICE_TESTS "Build the tests" ON)
option(SLUICE_WERROR "Treat warnings as errors" OFF)
set(SLUICE_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wvla;-Wstrict-prototypes;-Wmissing-prototypes>")
if(SLUICE_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>")
endif()
if(SLUICE_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-g;-fsanitize=${SLUICE_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${SLUICE_SANITIZE})
endif()
include_directories(include src)

find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
include(cmake/cuda.cmake)

foreach(part base gdn weights backend model text engine cli)
  add_subdirectory(src/${part})
endforeach()

if(SLUICE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
