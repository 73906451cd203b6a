/* Chunked prefill: where chunks lie, and what the stages leave for each other in the workspace.
 *
 * With the tokens of a chunk as the rows of Q, K and V, G the running sum of g inside it, and
 * D[i][j] = exp(G[i] - G[j]) for j <= i, else 0:
 *
 *     T = (I + strictly lower part of diag(beta) (K K^T . D))^-1 diag(beta)      P = Q K^T . D
 *     U = T (V - diag(exp G) K S^T)
 *     O = diag(exp G) Q S^T + P U
 *     S = exp(G[last]) S + U^T diag(exp(G[last] - G)) K
 *
 * The first line does not involve the state, so chunk_solve.cu does it for all chunks at once.
 * chunk_scan.cu does the rest, chunk after chunk. Tokens of a chunk that lie outside the call have
 * q = k = v = g = beta = 0, which leaves the state as it is. */
#pragma once

#include "base/cuda/mma.cuh"
#include "gdn/cuda/mixer.cuh"

namespace gdn {

constexpr int CHUNK = GDN_CHUNK, CHUNK_BLOCKS = CHUNK / BLOCK, HEAD_BLOCKS = WIDTH / BLOCK;
constexpr int TRIANGLE_BLOCKS = CHUNK_BLOCKS * (CHUNK_BLOCKS + 1) / 2;

using key_tile = half_tile<CHUNK, WIDTH>;

__device__ constexpr int triangle_index(int row, int column) {
    return row * (row + 1) / 2 + column;
}

/* For one chunk and value head. T and P are lower triangular, and stored as lanes will use them. */
struct chunk_factors {
    right_operand t[TRIANGLE_BLOCKS][WARP], p[TRIANGLE_BLOCKS][WARP];
    float from_start[CHUNK]; /* exp(G) */
    float to_end[CHUNK];     /* exp(G[last] - G) */
};

/* A sequence that starts and ends inside chunks has up to two more than its rows would fill. Giving
 * each that many numbers lets any block find its chunk without a list being built first. */
__host__ __device__ constexpr int first_chunk(int sequence, int first_row) {
    return first_row / CHUNK + 2 * sequence;
}

struct chunk {
    int slot;
    int position, row; /* of token 0, which may lie before the call's first */
    int call_start;    /* the sequence's first token in the call: negative in its later chunks */
    int end;           /* one past its last token in this chunk */

    __device__ bool is_unused() const { return end <= max(call_start, 0); }
    __device__ bool has(int token) const { return call_start <= token && token < end; }
};

struct chunked_call : call {
    __half *keys;           /* [chunks][q heads, then k heads][CHUNK][WIDTH] */
    float *values;          /* [chunks][value_heads][CHUNK][WIDTH] */
    chunk_factors *factors; /* [chunks][value_heads] */

    __host__ int chunks() const { return first_chunk(batch.sequences, batch.rows); }

    __device__ __half *key_rows(int index, int channel_head) const {
        return keys + (int64_t(index) * 2 * mixer.key_heads + channel_head) * (CHUNK * WIDTH);
    }
    __device__ __half *q_rows(int index, int key_head) const { return key_rows(index, key_head); }
    __device__ __half *k_rows(int index, int key_head) const {
        return key_rows(index, mixer.key_heads + key_head);
    }
    __device__ float *v_rows(int index, int head) const {
        return values + (int64_t(index) * mixer.value_heads + head) * (CHUNK * WIDTH);
    }
    __device__ chunk_factors &factors_of(int index, int head) const {
        return factors[int64_t(index) * mixer.value_heads + head];
    }

    __device__ chunk nth_chunk(int sequence, int n) const {
        int first_row = batch.starts[sequence], rows = batch.starts[sequence + 1] - first_row;
        int position = batch.positions[sequence], offset = n * CHUNK - position % CHUNK;
        return {batch.slots[sequence], position + offset, first_row + offset, -offset,
                min(CHUNK, rows - offset)};
    }

    __device__ chunk find_chunk(int index) const {
        int sequence = 0;
        for (int end = batch.sequences; end - sequence > 1;) {
            int middle = (sequence + end) / 2;
            (first_chunk(middle, batch.starts[middle]) <= index ? sequence : end) = middle;
        }
        return nth_chunk(sequence, index - first_chunk(sequence, batch.starts[sequence]));
    }
};

cudaError_t solve_chunks(const chunked_call &c, cudaStream_t stream);
cudaError_t scan_chunks(const chunked_call &c, cudaStream_t stream);

} // namespace gdn
