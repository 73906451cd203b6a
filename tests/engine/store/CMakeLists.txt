add_library(test_scratch STATIC scratch.c)
target_link_libraries(test_scratch PUBLIC sluice test_drafts)

sluice_test(store_files SOURCES test_files.c LIBRARIES test_scratch)
sluice_test(store_index SOURCES test_index.c LIBRARIES sluice)
set(hanging_disk -Wl,--wrap=sl_shelf_read)
sluice_test(store SOURCES test_store.c LIBRARIES test_rig test_scratch ${hanging_disk})
sluice_gpu_test(store SOURCES test_store.c LIBRARIES test_rig_cuda test_scratch ${hanging_disk})
