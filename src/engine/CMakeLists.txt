add_library(sluice STATIC checkpoint.c device.c engine.c pages.c plan.c reply.c request.c
                          sampling.c sequence.c sized.c)
target_compile_definitions(sluice PRIVATE SLUICE_VERSION_TEXT="${PROJECT_VERSION}")
target_include_directories(sluice INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(sluice PUBLIC sluice_text sluice_model sluice_backend sluice_weights
                                    sluice_base PkgConfig::jansson m)
