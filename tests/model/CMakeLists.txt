foreach(name experts folder gguf)
  sluice_test(describe_${name} SOURCES test_describe_${name}.c tiny.c
              LIBRARIES sluice_model test_drafts)
endforeach()
