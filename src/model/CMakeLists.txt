add_library(sluice_model STATIC
  binder.c config.c config_folder.c config_gguf.c describe.c forward.c model.c)
target_link_libraries(sluice_model PUBLIC sluice_backend sluice_weights sluice_base m)
