target_sources(sluice_server PRIVATE
  content.c echo.c input.c item.c kinds.c logprobs.c reply.c request.c toolbox.c translator.c)
