foreach(name stream tokenizer)
  sluice_test(text_${name} SOURCES test_${name}.c LIBRARIES sluice_text test_drafts)
endforeach()
