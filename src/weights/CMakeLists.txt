add_library(sluice_weights STATIC
  catalog.c file.c folder.c gguf.c gguf_split.c metadata.c safetensors.c source.c tensor.c)
target_link_libraries(sluice_weights PUBLIC sluice_base PkgConfig::jansson)
