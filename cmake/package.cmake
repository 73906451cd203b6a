# The libraries as users get them. The targets `gdn` and `sluice` keep their inner symbols for the
# tests; what is installed is made from the same archives, so no source is compiled twice.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sluice)
set(system_libraries ${OpenMP_C_LIB_NAMES} m)
set(runtime_archives "")
if(SLUICE_HAS_CUDA)
  set(runtime_archives CUDA::cudart_static)
  list(APPEND system_libraries stdc++ pthread rt ${CMAKE_DL_LIBS})
endif()
list(REMOVE_DUPLICATES system_libraries)

# Links target NAME, with what it uses of the other archives, into one object whose only global
# symbols are the public NAME_* ones. The rest, the CUDA runtime included, then cannot clash with a
# program's own, even in a static link. Section groups must go too: the final link would otherwise
# drop ours in favour of a namesake that our local symbols cannot reach.
function(sluice_sealed_object object name)
  set(archives ${ARGN})
  list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>")
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o ${object}
            --whole-archive $<TARGET_FILE:${name}> --no-whole-archive
            --start-group ${archives} --end-group
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=${name}_* ${object}
    DEPENDS ${name} ${archives} VERBATIM)
  add_custom_target(${name}_sealed DEPENDS ${object})
endfunction()

function(sluice_pkg_config name description requires)
  file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" to_prefix ${to_prefix})
  file(RELATIVE_PATH libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN requires " " requires)
  list(JOIN system_libraries " -l" private_libraries)
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# sluice_package(NAME DESCRIPTION text ARCHIVES targets... REQUIRES pkg-config-modules...) adds the
# targets NAME_shared and NAME_static, in lib/ of the build folder, and installs them.
function(sluice_package name)
  cmake_parse_arguments(arg "" DESCRIPTION "ARCHIVES;REQUIRES" ${ARGN})
  set(object ${PROJECT_BINARY_DIR}/${name}_sealed.o)
  sluice_sealed_object(${object} ${name} ${arg_ARCHIVES} ${runtime_archives})

  add_library(${name}_shared SHARED ${object})
  add_library(${name}_static STATIC ${object})
  foreach(target ${name}_shared ${name}_static)
    add_dependencies(${target} ${name}_sealed)
    add_dependencies(sluice_products ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  endforeach()
  target_link_libraries(${name}_shared PRIVATE ${OpenMP_C_LIBRARIES} ${system_libraries})
  target_link_libraries(${name}_static INTERFACE ${system_libraries})
  if(arg_REQUIRES)
    pkg_check_modules(${name}_requires REQUIRED QUIET IMPORTED_TARGET ${arg_REQUIRES})
    target_link_libraries(${name}_shared PRIVATE PkgConfig::${name}_requires)
    target_link_libraries(${name}_static INTERFACE ${${name}_requires_LDFLAGS})
  endif()
  if(NOT SLUICE_SANITIZE)
    target_link_options(${name}_shared PRIVATE LINKER:--no-undefined)
  endif()

  # A wheel holds the one file, under its plain name.
  if(SKBUILD)
    install(TARGETS ${name}_shared DESTINATION sluice_gdn)
    return()
  endif()
  # No release breaks a caller, so the soname does not follow the major version.
  set_target_properties(${name}_shared PROPERTIES
    EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION 0)
  install(TARGETS ${name}_shared ${name}_static EXPORT sluice
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES include/${name}.h TYPE INCLUDE)
  sluice_pkg_config(${name} "${arg_DESCRIPTION}" "${arg_REQUIRES}")
endfunction()

# Everything that is installed.
add_custom_target(sluice_products)

sluice_package(gdn DESCRIPTION "Gated DeltaNet inference on NVIDIA GPUs and CPUs")

if(SLUICE_ENGINE)
  set(archives sluice_text sluice_model sluice_backend_cpu sluice_mixer sluice_weights sluice_base gdn)
  if(SLUICE_HAS_CUDA)
    list(APPEND archives sluice_backend_cuda sluice_cuda_layout)
  endif()
  sluice_package(sluice DESCRIPTION "An inference engine for Qwen3.5 models"
                 ARCHIVES ${archives} REQUIRES jansson libpcre2-8 libutf8proc libxxhash)
  add_dependencies(sluice_products sluice_program)
  install(TARGETS sluice_program)
endif()

if(NOT SKBUILD)
  install(EXPORT sluice NAMESPACE sluice:: FILE sluice-config.cmake DESTINATION ${package_dir})
  write_basic_package_version_file(sluice-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/sluice-config-version.cmake DESTINATION ${package_dir})
  install(FILES LICENSE TYPE DOC)
endif()
