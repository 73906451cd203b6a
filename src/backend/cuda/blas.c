#include "backend/cuda/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <threads.h>

#define TEXT(x) #x
#define LIBRARY_NAME(major) "libcublasLt.so." TEXT(major)
#define LIBRARY LIBRARY_NAME(CUBLAS_VER_MAJOR)

#define FUNCTIONS(X)                                                                               \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(GetStatusString)                                                                             \
    X(Matmul)                                                                                      \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulDescCreate)                                                                            \
    X(MatmulDescDestroy)                                                                           \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceCreate)                                                                      \
    X(MatmulPreferenceDestroy)                                                                     \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatrixLayoutCreate)                                                                          \
    X(MatrixLayoutDestroy)                                                                         \
    X(MatrixLayoutSetAttribute)

static struct {
#define DECLARE(name) __typeof__(cublasLt##name) *name; // NOLINT(bugprone-macro-parentheses)
    FUNCTIONS(DECLARE)
    bool opened;
} lt;

static void open_library(void) {
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    if (!library) library = dlopen(SL_TOOLKIT_LIBRARIES "/" LIBRARY, RTLD_LAZY);
    if (!library) return;
#define FIND(name)                                                                                 \
    *(void **)&lt.name = dlsym(library, "cublasLt" #name);                                         \
    if (!lt.name) return;
    FUNCTIONS(FIND)
    lt.opened = true;
}

sluice_status sl_blas_probe(sluice_error *error) {
    static once_flag once = ONCE_FLAG_INIT;
    call_once(&once, open_library);
    if (lt.opened) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_DEVICE,
                   "cannot open " LIBRARY "; install it, or add its folder to LD_LIBRARY_PATH");
}

/* cuBLASLt is column-major, so it is asked for out^T = weights * in^T. */
typedef struct kernel {
    struct kernel *next;
    int inputs, outputs;
    cublasLtMatrixLayout_t weights, in, out;
    cublasLtMatmulHeuristicResult_t choice;
} kernel;

struct sl_blas {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    void *workspace;
    int most_rows;
    cudaStream_t stream;
    kernel *kernels;
};

static sluice_status check(cublasStatus_t status, sluice_error *error) {
    if (status == CUBLAS_STATUS_SUCCESS) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_DEVICE, "cuBLASLt: %s", lt.GetStatusString(status));
}

static cublasStatus_t set_up(sl_blas *blas) {
    const cublasOperation_t transpose = CUBLAS_OP_T;
    const uint64_t workspace = SL_BLAS_WORKSPACE_BYTES;
    const uint32_t whole_sums = CUBLASLT_REDUCTION_SCHEME_NONE;
    cublasStatus_t status = lt.Create(&blas->handle);
    if (!status) status = lt.MatmulDescCreate(&blas->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (!status)
        status = lt.MatmulDescSetAttribute(blas->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                           sizeof transpose);
    if (!status) status = lt.MatmulPreferenceCreate(&blas->preference);
    if (!status)
        status = lt.MatmulPreferenceSetAttribute(blas->preference,
                                                 CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                 &workspace, sizeof workspace);
    if (!status)
        status = lt.MatmulPreferenceSetAttribute(blas->preference,
                                                 CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                 &whole_sums, sizeof whole_sums);
    return status;
}

sluice_status sl_blas_create(void *workspace, int most_rows, cudaStream_t stream, sl_blas **blas,
                             sluice_error *error) {
    *blas = NULL;
    SL_TRY(sl_blas_probe(error));
    sl_blas *made = calloc(1, sizeof *made);
    if (!made) return sl_out_of_memory(error);
    *made = (sl_blas){.workspace = workspace, .most_rows = most_rows, .stream = stream};
    sluice_status status = check(set_up(made), error);
    if (status == SLUICE_OK)
        *blas = made;
    else
        sl_blas_destroy(made);
    return status;
}

void sl_blas_destroy(sl_blas *blas) {
    if (!blas) return;
    for (kernel *k = blas->kernels, *next; k; k = next) {
        next = k->next;
        if (k->out) lt.MatrixLayoutDestroy(k->out);
        if (k->in) lt.MatrixLayoutDestroy(k->in);
        if (k->weights) lt.MatrixLayoutDestroy(k->weights);
        free(k);
    }
    if (blas->preference) lt.MatmulPreferenceDestroy(blas->preference);
    if (blas->operation) lt.MatmulDescDestroy(blas->operation);
    if (blas->handle) lt.Destroy(blas->handle);
    free(blas);
}

static cublasStatus_t choose(const sl_blas *blas, kernel *k, int inputs, int outputs) {
    int rows = blas->most_rows, found = 0;
    cublasStatus_t status = lt.MatrixLayoutCreate(&k->weights, CUDA_R_16F, inputs, outputs, inputs);
    if (!status) status = lt.MatrixLayoutCreate(&k->in, CUDA_R_16F, inputs, rows, inputs);
    if (!status) status = lt.MatrixLayoutCreate(&k->out, CUDA_R_32F, outputs, rows, outputs);
    if (!status)
        status = lt.MatmulAlgoGetHeuristic(blas->handle, blas->operation, k->weights, k->in, k->out,
                                           k->out, blas->preference, 1, &k->choice, &found);
    if (status || !found) return status ? status : CUBLAS_STATUS_NOT_SUPPORTED;
    k->inputs = inputs;
    k->outputs = outputs;
    return status;
}

sluice_status sl_blas_multiply(sl_blas *blas, const sl_blas_product *product, sluice_error *error) {
    kernel *k = blas->kernels;
    while (k && (k->inputs != product->inputs || k->outputs != product->outputs)) k = k->next;
    if (!k) {
        k = calloc(1, sizeof *k);
        if (!k) return sl_out_of_memory(error);
        k->next = blas->kernels;
        blas->kernels = k;
        SL_TRY(check(choose(blas, k, product->inputs, product->outputs), error));
    }
    const uint64_t rows = (uint64_t)product->rows;
    const float keep = 0;
    cublasStatus_t status =
        lt.MatrixLayoutSetAttribute(k->in, CUBLASLT_MATRIX_LAYOUT_COLS, &rows, sizeof rows);
    if (!status)
        status =
            lt.MatrixLayoutSetAttribute(k->out, CUBLASLT_MATRIX_LAYOUT_COLS, &rows, sizeof rows);
    if (!status)
        status =
            lt.Matmul(blas->handle, blas->operation, &product->scale, product->weights, k->weights,
                      product->in, k->in, &keep, product->out, k->out, product->out, k->out,
                      &k->choice.algo, blas->workspace, SL_BLAS_WORKSPACE_BYTES, blas->stream);
    return check(status, error);
}
