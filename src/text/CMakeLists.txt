pkg_check_modules(text_libraries REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8 libutf8proc libxxhash)

add_library(sluice_text STATIC
  added.c bpe.c chat.c chat_choice.c chat_tools.c json_call.c json_number.c json_pointer.c
  json_text.c lookahead.c merger.c pieces.c reply_parser.c reply_reader.c splitter.c stream.c
  tokenizer.c tokens.c tools.c unicode.c vocabulary.c vocabulary_folder.c vocabulary_gguf.c writer.c
  xml_call.c
  grammar/arrays.c grammar/automaton.c grammar/exclusive.c grammar/formats.c grammar/keywords.c
  grammar/lexicon.c grammar/literals.c grammar/machine.c grammar/masks.c grammar/matcher.c
  grammar/number.c grammar/objects.c grammar/pattern.c grammar/reply.c grammar/rules.c
  grammar/schema.c grammar/strings.c grammar/symbols.c grammar/text.c grammar/trie.c
  grammar/values.c)
target_link_libraries(sluice_text
  PUBLIC sluice_base sluice_weights PkgConfig::jansson
  PRIVATE PkgConfig::text_libraries m)
