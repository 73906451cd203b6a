#include "backend/cuda/graphs.h"

static void release(const sl_graph *graph) {
    if (graph->launchable) (void)cudaGraphExecDestroy(graph->launchable);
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

void sl_graphs_release(sl_graphs *graphs) {
    for (int i = 0; i < graphs->count; i++) release(&graphs->all[i]);
    graphs->count = 0;
}
