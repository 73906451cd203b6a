include(${PROJECT_SOURCE_DIR}/cmake/simd.cmake)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
find_package(Threads REQUIRED)

add_library(sluice STATIC
            admission.c ahead.c cache.c checkpoint.c constraint.c decoding.c device.c drafting.c
            drawing.c engine.c job.c pace.c pages.c plan.c plan_shared.c reading.c reasoning.c
            reply.c request.c sampling.c scheduler.c sequence.c sized.c submit.c task.c
            speculation/costs.c speculation/drafter.c speculation/lookup.c speculation/odds.c
            speculation/policy.c speculation/speculator.c speculation/vocabulary.c
            store/courier.c store/fetching.c store/identity.c store/index.c store/opening.c
            store/piece.c store/saving.c store/shelf.c store/store.c)
sluice_simd_sources(sluice logprobs.c)
target_compile_definitions(sluice PRIVATE SLUICE_VERSION_TEXT="${PROJECT_VERSION}")
target_include_directories(sluice INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(sluice PUBLIC sluice_text sluice_model sluice_backend sluice_weights
                                    sluice_base PkgConfig::jansson m
                             PRIVATE PkgConfig::xxhash Threads::Threads)
