sluice_test(masks SOURCES test_masks.c LIBRARIES test_rig)
sluice_gpu_test(masks SOURCES test_masks.c LIBRARIES test_rig_cuda)
