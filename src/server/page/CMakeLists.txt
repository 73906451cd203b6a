# Each file in assets/ becomes a row of page.c's table. That is done while configuring, so that the
# analysers find the table without a build; editing a file configures again.
set(assets
  index.html style.css icon.svg api.js chat.js dom.js exchange.js key.js markdown.js meter.js
  reply.js)

set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

set(rows "")
foreach(name IN LISTS assets)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/assets/${name}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
  set(path "/page/${name}")
  if(name STREQUAL "index.html")
    set(path "/")
  endif()
  cmake_path(GET name EXTENSION extension)
  file(SIZE "${source}" size)
  file(READ "${source}" digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${digits}")
  string(APPEND rows "{\"${path}\", \"${type${extension}}\", \"${text}\", ${size}},\n")
endforeach()
file(CONFIGURE OUTPUT assets.inc CONTENT "@rows@" @ONLY)

target_sources(sluice_server PRIVATE page.c)
target_include_directories(sluice_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
