target_sources(sluice_server PRIVATE
  dialect.c failure.c format.c logprobs.c messages.c parameters.c reply.c request.c sampling.c
  thinking.c tools.c)
