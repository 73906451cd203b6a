foreach(name stream tokenizer)
  sluice_test(text_${name} SOURCES test_${name}.c LIBRARIES sluice_text test_drafts)
endforeach()

find_package(Threads REQUIRED)
foreach(name chat reply)
  sluice_test(text_${name} SOURCES test_${name}.c chat_support.c
              LIBRARIES sluice_text test_drafts Threads::Threads)
endforeach()

add_subdirectory(grammar)

# src/text once more, counting its own work. See test_reply_work.c.
get_target_property(text_sources sluice_text SOURCES)
list(TRANSFORM text_sources PREPEND ${PROJECT_SOURCE_DIR}/src/text/)
add_library(counted_text STATIC ${text_sources})
target_compile_options(counted_text PRIVATE
  -O0 -fsanitize-coverage=trace-pc -fno-builtin -U_FORTIFY_SOURCE)
# The analysers have seen these files already.
set_target_properties(counted_text PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(counted_text PUBLIC $<TARGET_PROPERTY:sluice_text,LINK_LIBRARIES>)
target_link_options(counted_text INTERFACE LINKER:--wrap=memcpy,--wrap=memmove,--wrap=memmem)
sluice_test(text_reply_work SOURCES test_reply_work.c chat_support.c
            LIBRARIES counted_text test_drafts)
