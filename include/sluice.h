/* libsluice: runs Qwen's hybrid Gated DeltaNet models on a GPU or a CPU. */
#ifndef SLUICE_H
#define SLUICE_H

#ifdef __cplusplus
extern "C" {
#endif

#define SLUICE_API __attribute__((visibility("default")))

typedef enum {
    SLUICE_OK = 0,
    SLUICE_ERR_ARGUMENT = 1,    /* the caller passed something that cannot be right */
    SLUICE_ERR_IO = 2,          /* a file or a download could not be read or written */
    SLUICE_ERR_FORMAT = 3,      /* a file is damaged, or is not what it should be */
    SLUICE_ERR_UNSUPPORTED = 4, /* a sound file or request that this version cannot run */
    SLUICE_ERR_MEMORY = 5,      /* too little host or device memory */
    SLUICE_ERR_CONTEXT = 6,     /* the tokens do not fit the context */
    SLUICE_ERR_DEVICE = 7,      /* the GPU is missing or has failed */
    SLUICE_ERR_NUMERIC = 8,     /* the model produced a value that is not finite */
    SLUICE_ERR_CANCELLED = 9    /* the caller asked to stop */
} sluice_status;

/* Filled by a call that fails. The message is one line that names the cause. */
typedef struct {
    sluice_status status;
    char message[1020];
} sluice_error;

#ifdef __cplusplus
}
#endif
#endif
