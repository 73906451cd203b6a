sluice_test(gdn SOURCES test_mixer.c LIBRARIES gdn gdn_reference)
sluice_gpu_test(gdn SOURCES test_mixer.c LIBRARIES gdn gdn_reference)
