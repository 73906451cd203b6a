add_library(sluice_model STATIC
  bind_experts.c bind_layer.c binder.c config.c config_folder.c config_gguf.c describe.c
  describe_drafter.c roles.c
  drafting.c forward.c model.c pass.c step.c)
target_link_libraries(sluice_model PUBLIC sluice_backend sluice_weights sluice_base m)
