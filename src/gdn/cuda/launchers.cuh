/* libgdn's kernels, as ops.cu puts them together. */
#pragma once

#include "base/cuda/launch.cuh"
#include "gdn/call.h"

namespace gdn {

/* These advance the states. Only `decode`, for one row a sequence, also advances the history. */
cudaError_t naive(const gdn_call &c, cudaStream_t stream);
cudaError_t decode(const gdn_call &c, bool overlap, cudaStream_t stream);
cudaError_t recurrent(const gdn_call &c, bool overlap, cudaStream_t stream);
cudaError_t chunked(const gdn_call &c, void *workspace, cudaStream_t stream);
size_t chunked_workspace_bytes(const gdn_shape &shape, int sequences, int rows);

/* Takes each snapshot from the start of its chunk, where `chunked` leaves it, to its row. */
cudaError_t finish_snapshots(const gdn_call &c, cudaStream_t stream);

cudaError_t convolve(const gdn_call &c, cudaStream_t stream);
cudaError_t gated_norm(const gdn_call &c, cudaStream_t stream);

/* Advances the histories past the call's rows, or with `kept` past that many logged ones, and gives
 * snapshots theirs. It comes after the last reader of the old history. */
cudaError_t remember(const gdn_call &c, const int32_t *kept, cudaStream_t stream);
/* Advances the states past kept drafts. */
cudaError_t replay(const gdn_call &c, const int32_t *kept, cudaStream_t stream);

} // namespace gdn
