target_sources(sluice_server PRIVATE
  content.c dialect.c failure.c history.c reply.c request.c thinking.c tools.c)
