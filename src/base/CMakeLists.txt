add_library(sluice_base STATIC buffer.c error.c)
