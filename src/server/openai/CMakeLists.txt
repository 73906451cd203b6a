target_sources(sluice_server PRIVATE
  dialect.c failure.c field.c format.c logprobs.c messages.c parameters.c print.c reply.c
  request.c sampling.c thinking.c tools.c)
