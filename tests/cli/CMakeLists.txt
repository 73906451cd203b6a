sluice_test(options SOURCES test_options.c LIBRARIES sluice_cli)
sluice_test(npy SOURCES test_npy.c LIBRARIES sluice_cli)
