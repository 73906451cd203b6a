foreach(name attention backend experts host products rows sampler)
  sluice_test(cpu_${name} SOURCES test_${name}.c LIBRARIES sluice_backend_cpu)
endforeach()
sluice_test(cpu_mixer SOURCES test_mixer.c LIBRARIES gdn gdn_reference)
