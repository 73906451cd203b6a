set(masks_sources test_masks.c ../prompter.c ../rig.c)
sluice_test(masks SOURCES ${masks_sources} LIBRARIES sluice)
sluice_gpu_test(masks SOURCES ${masks_sources} LIBRARIES sluice)
