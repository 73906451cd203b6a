# Builds against an installed copy:  cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(sluice_examples LANGUAGES C)

find_package(sluice 0.1 REQUIRED)

add_executable(recall recall.c)
target_link_libraries(recall PRIVATE sluice::gdn)
add_executable(recall_static recall.c)
target_link_libraries(recall_static PRIVATE sluice::gdn_static)

# A copy built with SLUICE_ENGINE=OFF has libgdn alone.
if(TARGET sluice::sluice)
  add_executable(answer answer.c)
  target_link_libraries(answer PRIVATE sluice::sluice)
  add_executable(answer_static answer.c)
  target_link_libraries(answer_static PRIVATE sluice::sluice_static)
  add_executable(batch batch.c)
  target_link_libraries(batch PRIVATE sluice::sluice)
endif()
