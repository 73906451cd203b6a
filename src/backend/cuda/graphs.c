#include "backend/cuda/graphs.h"

static void release(sl_graph *graph) {
    if (graph->launchable) (void)cudaGraphExecDestroy(graph->launchable);
    graph->launchable = NULL;
}

static sl_graph *find(sl_graphs *graphs, const sl_pass *pass) {
    for (sl_graph *graph = graphs->all; graph < graphs->all + graphs->count; graph++)
        if (graph->job == pass->job && graph->runs == pass->run_count &&
            graph->rows == pass->rows && graph->head_rows == pass->head_rows)
            return graph;
    return NULL;
}

static sl_graph *make_room(sl_graphs *graphs) {
    if (graphs->count < SL_MOST_GRAPHS) return &graphs->all[graphs->count++];
    sl_graph *oldest = graphs->all;
    for (sl_graph *graph = graphs->all; graph < graphs->all + graphs->count; graph++)
        if (graph->last_use < oldest->last_use) oldest = graph;
    release(oldest);
    return oldest;
}

sl_graph *sl_graph_for(sl_graphs *graphs, const sl_pass *pass) {
    sl_graph *graph = find(graphs, pass);
    if (!graph) {
        graph = make_room(graphs);
        *graph = (sl_graph){.job = pass->job,
                            .runs = pass->run_count,
                            .rows = pass->rows,
                            .head_rows = pass->head_rows};
    }
    graph->last_use = ++graphs->uses;
    return graph;
}

static cudaError_t instantiate(sl_graph *graph, cudaGraph_t recorded) {
    cudaGraphExec_t launchable;
    cudaError_t result = cudaGraphInstantiate(&launchable, recorded, 0);
    if (!result) graph->launchable = launchable;
    return result;
}

cudaError_t sl_graph_complete(sl_graphs *graphs, sl_graph *graph, cudaGraph_t recorded) {
    size_t nodes = 0;
    cudaError_t result = cudaGraphGetNodes(recorded, NULL, &nodes);
    graph->kernels = (int)nodes - 1; /* one node is the copy of the pass */
    if (!result) result = instantiate(graph, recorded);
    if (result != cudaErrorMemoryAllocation) return result;
    (void)cudaGetLastError();
    sl_graphs_release(graphs);
    return instantiate(graph, recorded);
}

void sl_graphs_release(sl_graphs *graphs) {
    for (int i = 0; i < graphs->count; i++) release(&graphs->all[i]);
}
