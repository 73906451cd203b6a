/* The chunked kernel: where chunks lie, and what its stages leave for each other in the workspace.
 *
 * With the tokens of a chunk as the rows of Q, K and V, G the running sum of g inside it, and
 * D[i][j] = exp(G[i] - G[j]) for j <= i, else 0:
 *
 *     T = (I + strictly lower part of diag(beta) (K K^T . D))^-1
 *     M = (Q K^T . D) T                      W = T^T diag(exp(G[last] - G)) K
 *     R = diag(beta) (V - diag(exp G) K S^T)
 *     O = diag(exp G) Q S^T + M R            S = exp(G[last]) S + R^T W
 *
 * The first two lines do not involve the state, so chunk_solve.cu does them for many chunks at
 * once. The scan (scan.cuh) does the rest, chunk after chunk. When keys repeat, the tokens' updates
 * T R nearly cancel; in this form they do so inside M and W, before anything is rounded to 16 bits.
 * Tokens of a chunk that lie outside the call have q = k = v = g = beta = 0, which changes nothing.
 *
 * Operands are fp16: eight times finer than bf16, but narrow in range. So each row of Q and K is
 * stored times a power of two, which also keeps 16-bit inputs exact, and the factors that undo it
 * (and normalize) are folded into the per-token numbers below. */
#pragma once

#include "base/cuda/mma.cuh"
#include "gdn/cuda/mixer.cuh"

namespace gdn {

constexpr int CHUNK = GDN_CHUNK, CHUNK_BLOCKS = CHUNK / BLOCK, HEAD_BLOCKS = WIDTH / BLOCK;

constexpr int PORTABLE_SHARED_BYTES = 72 << 10;

using square = half_tile<CHUNK, CHUNK>;
using key_rows = square[WIDTH / CHUNK];

/* For one chunk and key head. */
struct chunk_keys {
    key_rows q, k;
};

/* With f the factor of a stored row of K, and kappa the chunk's largest f (at most 1), the scan
 * works on kappa * R, which is of the size of what it adds to S. M and W are divided by kappa. */
struct alignas(16) token_factors {
    float gain[CHUNK];   /* of v: kappa * beta */
    float recall[CHUNK]; /* of S k: kappa * beta * f * exp(G) */
    float read[CHUNK];   /* of S q: exp(G) */
    float output[CHUNK]; /* of o: the call's scale times the factor of the row of Q */
};

/* For one chunk and value head. */
struct chunk_factors {
    key_rows w;
    square m_transposed;
    token_factors tokens;
};

/* A sequence that starts and ends inside chunks has up to two more than its rows would fill. Giving
 * each that many numbers lets any block find its chunk without a list being built first. */
constexpr int SPARE_CHUNKS = 2;

__host__ __device__ constexpr int first_chunk(int sequence, int first_row) {
    return first_row / CHUNK + SPARE_CHUNKS * sequence;
}

/* The n-th chunk of a sequence. The position of padding may be negative. */
struct chunk {
    int row;        /* of token 0, which may lie before the sequence's first */
    int begin, end; /* the tokens that are in the call */

    __device__ chunk(const gdn_sequence &sequence, int n)
        : row(sequence.first_row + n * CHUNK - (sequence.position & (CHUNK - 1))),
          begin(max(0, sequence.first_row - row)), end(min(CHUNK, sequence.end_row - row)) {}

    __device__ bool is_empty() const { return begin >= end; }
    __device__ bool has(int token) const { return begin <= token && token < end; }
    /* A token that is safe to load in place of one that the chunk may lack. */
    __device__ int nearest(int token) const { return max(begin, min(token, end - 1)); }
};

/* The chunks numbered from `first` up to `end`. A long call goes window by window, so that its
 * workspace is bounded. */
struct window {
    gdn_call c;
    int first, end;
    chunk_keys *keys;       /* [chunks][key_heads] */
    chunk_factors *factors; /* [chunks][value_heads] */
    /* The states of the one sequence that crosses each edge: [value_heads][a state]. */
    const float *carried_in;
    float *carried_out;
    /* The mixer's q, k, v and o pass through the workspace, CHUNK rows for each chunk. */
    bool staged;

    __device__ chunk_keys &keys_of(int number, int key_head) const {
        return keys[int64_t(number - first) * c.shape.key_heads + key_head];
    }

    __device__ chunk_factors &factors_of(int number, int head) const {
        return factors[int64_t(number - first) * c.shape.value_heads + head];
    }

    /* Where a chunk's token 0 is in the rule's q, k, v and out. */
    __device__ int data_row(int number, const chunk &place) const {
        return staged ? (number - first) * CHUNK : place.row;
    }

    __device__ int first_number(int sequence) const {
        return first_chunk(sequence, gdn_first_row(&c.batch, sequence));
    }

    __device__ int owner_of(int number) const {
        int sequence = 0;
        for (int past = c.batch.sequences; past - sequence > 1;) {
            int middle = (sequence + past) / 2;
            (first_number(middle) <= number ? sequence : past) = middle;
        }
        return sequence;
    }
};

/* The chunk of a block, in a launch with the window's chunks along x. */
struct block_chunk {
    int number, owner;
    gdn_sequence sequence;
    chunk place;

    __device__ explicit block_chunk(const window &w)
        : number(w.first + blockIdx.x), owner(w.owner_of(number)),
          sequence(gdn_sequence_at(&w.c, owner)),
          place(sequence, number - first_chunk(owner, sequence.first_row)) {}
};

cudaError_t solve_chunks(const window &w, cudaStream_t stream);
cudaError_t scan_portable(const window &w, cudaStream_t stream);
cudaError_t scan_hopper(const window &w, cudaStream_t stream);
/* Whether the current GPU runs code that has scan_hopper in it. */
bool has_hopper_scan();

} // namespace gdn
