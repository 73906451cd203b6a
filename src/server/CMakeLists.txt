pkg_check_modules(event REQUIRED IMPORTED_TARGET libevent_core libevent_extra)
find_package(Threads REQUIRED)

add_library(sluice_server STATIC
  body.c call.c connections.c counting.c demands.c dialect.c errand.c field.c generation.c guard.c
  inbox.c mend.c metrics.c port.c prepare.c print.c record.c routes.c runner.c server.c site.c
  tokenize.c workers.c)
target_link_libraries(sluice_server PUBLIC sluice PkgConfig::event Threads::Threads)

add_subdirectory(anthropic)
add_subdirectory(openai)
add_subdirectory(page)
add_subdirectory(responses)
