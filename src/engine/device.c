#include "engine/device.h"

#include "base/sizes.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static sluice_status use(const sl_backend_ops *ops, const sl_shape *shape, sl_target *target,
                         sluice_error *error) {
    target->ops = ops;
    SL_TRY(ops->probe(&target->device, &target->info, error));
    return ops->check_shape(&target->device, shape, error);
}

static sluice_status find_cuda(const sl_backend_ops **ops, sluice_error *error) {
#ifdef SLUICE_HAS_CUDA
    (void)error;
    *ops = &sl_cuda_backend;
    return SLUICE_OK;
#else
    (void)ops;
    return sl_fail(error, SLUICE_ERR_DEVICE,
                   "this build has no CUDA support; build again with the CUDA toolkit installed");
#endif
}

static sluice_status use_cuda(const sl_shape *shape, sl_target *target, sluice_error *error) {
    SL_TRY(find_cuda(&target->ops, error));
    return use(target->ops, shape, target, error);
}

/* Asked of the kernel and not of CUDA, which cannot tell a missing GPU from a broken set-up. */
static bool machine_has_gpu(void) {
    return access("/dev/nvidiactl", F_OK) == 0;
}

static sluice_status use_best(const sl_shape *shape, sl_target *target, sluice_error *error) {
    sluice_error why = {0};
    if (use_cuda(shape, target, &why) == SLUICE_OK) return SLUICE_OK;
    if (why.status != SLUICE_ERR_DEVICE || machine_has_gpu())
        sl_error_set(&target->avoided, why.status, "not using the GPU: %s", why.message);
    return use(&sl_cpu_backend, shape, target, error);
}

/* Reads "cuda" or "cuda:N". */
static bool names_gpu(const char *name, int *index) {
    static const char prefix[] = "cuda:";
    if (strcmp(name, "cuda") == 0) return true;
    if (strncmp(name, prefix, strlen(prefix)) != 0) return false;
    const char *digits = name + strlen(prefix);
    char *end = NULL;
    long number = strtol(digits, &end, 10);
    if (!isdigit((unsigned char)*digits) || *end || number > INT_MAX) return false;
    *index = (int)number;
    return true;
}

static sluice_status read_gdn_kernel(const char *name, gdn_kernel *kernel, sluice_error *error) {
    for (*kernel = GDN_KERNEL_AUTO; *kernel <= GDN_KERNEL_CHUNKED; ++*kernel)
        if (!name || strcmp(name, sl_gdn_kernel_name(*kernel)) == 0) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT,
                   "unknown GDN kernel '%s'; use auto, naive, recurrent or chunked", name);
}

static sluice_status start_target(const sluice_options *options, sl_target *target,
                                  sluice_error *error) {
    if (options->threads < 0 || options->threads > SL_MAX_THREADS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%d threads were asked for; the limit is %d",
                       options->threads, SL_MAX_THREADS);
    *target = (sl_target){.device = {.threads = options->threads,
                                     .simd = options->simd,
                                     .gdn.unfused = options->no_fuse,
                                     .deterministic = options->deterministic}};
    return read_gdn_kernel(options->gdn_kernel, &target->device.gdn.kernel, error);
}

sluice_status sl_target_choose(const sluice_options *options, const sl_shape *shape,
                               sl_target *target, sluice_error *error) {
    SL_TRY(start_target(options, target, error));
    const char *name = options->device ? options->device : "auto";
    bool automatic = strcmp(name, "auto") == 0;
    if (automatic && !options->simd) return use_best(shape, target, error);
    if (automatic || strcmp(name, "cpu") == 0) return use(&sl_cpu_backend, shape, target, error);
    if (!names_gpu(name, &target->device.index))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "unknown device '%s'; use auto, cpu, cuda or cuda:N", name);
    if (options->simd)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the CPU kernels '%s' cannot run on %s",
                       options->simd, name);
    return use_cuda(shape, target, error);
}

sluice_status sl_target_imagine(const sluice_options *options, const sl_shape *shape,
                                size_t card_bytes, sl_target *target, sluice_error *error) {
    SL_TRY(start_target(options, target, error));
    const char *name = options->device ? options->device : "auto";
    if (options->simd || (strcmp(name, "auto") != 0 && !names_gpu(name, &target->device.index)))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a GPU's size was given, but the device is %s",
                       options->simd ? "cpu" : name);
    SL_TRY(find_cuda(&target->ops, error));
    target->device.imagined = true;
    target->info = (sl_device_info){.name = "the card",
                                    .free_bytes = card_bytes -
                                                  SL_MIN(card_bytes, (size_t)SL_CUDA_RUNTIME_BYTES),
                                    .total_bytes = card_bytes};
    return target->ops->check_shape(&target->device, shape, error);
}
