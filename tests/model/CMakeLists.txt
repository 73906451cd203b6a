foreach(format folder gguf)
  sluice_test(describe_${format} SOURCES test_describe_${format}.c tiny.c
              LIBRARIES sluice_model test_drafts)
endforeach()
