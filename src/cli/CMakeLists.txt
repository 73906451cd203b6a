pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(edit REQUIRED IMPORTED_TARGET libedit)

# The parsers, as a library so that tests can link them.
add_library(sluice_cli STATIC npy.c options.c)
target_link_libraries(sluice_cli PUBLIC sluice_base m)

add_executable(sluice_program
  main.c bench.c inspect.c run.c score.c serve.c tokenize.c
  answer.c census.c input.c interrupt.c lines.c load.c logits.c output.c rounds.c routing.c
  setup.c workload.c
  hub.c hub_cache.c hub_files.c hub_http.c hub_progress.c)
target_link_libraries(sluice_program PRIVATE
  sluice_cli sluice_server sluice PkgConfig::curl PkgConfig::edit)
set_target_properties(sluice_program PROPERTIES
  OUTPUT_NAME sluice RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
