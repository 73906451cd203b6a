foreach(name stream tokenizer)
  sluice_test(text_${name} SOURCES test_${name}.c LIBRARIES sluice_text test_drafts)
endforeach()

find_package(Threads REQUIRED)
foreach(name chat reply)
  sluice_test(text_${name} SOURCES test_${name}.c chat_support.c
              LIBRARIES sluice_text test_drafts Threads::Threads)
endforeach()
