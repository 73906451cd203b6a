sluice_test(pages SOURCES test_pages.c LIBRARIES sluice)
sluice_test(plan SOURCES test_plan.c LIBRARIES sluice)
sluice_test(library SOURCES test_library.c LIBRARIES sluice)
