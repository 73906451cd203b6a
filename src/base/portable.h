#ifndef SL_BASE_PORTABLE_H
#define SL_BASE_PORTABLE_H

/* Marks a header function that C code and CUDA kernels share. */
#ifdef __CUDACC__
#define SL_PORTABLE static inline __host__ __device__
#else
#define SL_PORTABLE static inline
#endif

#endif
