sluice_test(anthropic SOURCES test_anthropic.c LIBRARIES sluice_server)
sluice_test(body SOURCES test_body.c LIBRARIES sluice_server)
sluice_test(guard SOURCES test_guard.c LIBRARIES sluice_server)
sluice_test(openai SOURCES test_openai.c LIBRARIES sluice_server)
