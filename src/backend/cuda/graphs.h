/* The recorded generated passes. Kernels read slots, lengths and tokens from device memory, so one
 * graph serves every pass with the same job and counts. */
#ifndef SL_BACKEND_CUDA_GRAPHS_H
#define SL_BACKEND_CUDA_GRAPHS_H

#include "backend/backend.h"

#include <cuda_runtime_api.h>

enum { SL_MOST_GRAPHS = SL_MAX_SLOTS }; /* so that plain passes alone never lose one */

typedef struct {
    sl_pass_job job;
    int runs, rows, head_rows;
    cudaGraphExec_t launchable; /* NULL until it has been recorded */
    int kernels;
    uint64_t last_use;
} sl_graph;

/* A zeroed set is empty. */
typedef struct {
    sl_graph all[SL_MOST_GRAPHS];
    int count;
    uint64_t uses;
} sl_graphs;

/* The graph for a pass. A new one may replace the one that has lain unused longest. */
sl_graph *sl_graph_for(sl_graphs *graphs, const sl_pass *pass);

/* Makes `graph` launchable. Graphs live outside the memory plan, so where the device is full the
 * others make way, to be recorded again when they are next needed. */
cudaError_t sl_graph_complete(sl_graphs *graphs, sl_graph *graph, cudaGraph_t recorded);

void sl_graphs_release(sl_graphs *graphs);

#endif
