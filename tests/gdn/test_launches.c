/* Calls that follow each other without a wait: in a graph, back to back, and overlapped. */
#include "topics.h"

#ifdef TEST_ON_GPU
/* Capture fails on any allocation or wait, and a launch on another stream would run at once. */
static void launch_in_a_graph(call *calls, gdn_status *statuses, int count) {
    const trial *t = calls[0].t;
    uint64_t before = pool_digest(t);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    assert_cuda(cudaDeviceSynchronize());
    assert_cuda(cudaStreamCreate(&stream));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < count; i++) {
        calls[i].context.stream = stream;
        statuses[i] = launch(&calls[i]);
    }
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    expect(t, pool_digest(t) == before, "work ran during capture");
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    for (int replay = 0; replay < 2; replay++) assert_cuda(cudaGraphLaunch(executable, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(stream));
}
#endif

static void launch_in_a_row(call *calls, gdn_status *statuses, int count) {
    for (int i = 0; i < count; i++) statuses[i] = launch(&calls[i]);
}

/* All calls are launched before any is waited for. They start at position 0, so they can be run
 * again. */
static void check_chain(gdn_kernel kernel, void (*launch_all)(call *, gdn_status *, int)) {
    enum { CALLS = 9 };
    const step steps[CALLS] = {{.rows = 70},
                               {.rows = 1},
                               {.rows = 1},
                               {.rows = 1, .separate = true},
                               {.rows = 3},
                               {.rows = 1},
                               {.rows = 70, .with_starts = true},
                               {.rows = 1},
                               {.rows = 1}};
    scenario is = {.sequences = 2, .length = 149, .positions = AT_ZERO};
    for (is.level = RULE; is.level < LEVELS; is.level++) {
        const problem *p = problem_for(is);
        trial waited = open_trial(p, kernel, "a wait after each call");
        trial t = open_trial(p, kernel, "calls back to back");
        call calls[CALLS];
        gdn_status statuses[CALLS];
        for (int i = 0; i < CALLS; i++) calls[i] = prepare(&t, steps[i]);
        launch_all(calls, statuses, CALLS);
        for (int i = 0; i < CALLS; i++) {
            collect(&calls[i], statuses[i]);
            release(&calls[i]);
            advance(&waited, steps[i]);
        }
        expect_accurate(&t);
        close_expecting_same(&t, &waited);
        close_trial(&waited);
    }
}

static void back_to_back_calls(gdn_kernel kernel) {
    check_chain(kernel, launch_in_a_row);
}

/* Two layers' calls, the second reading what the first writes: only its rows must wait. More rows
 * than one are drafts. */
static void check_overlap(gdn_kernel kernel, int rows) {
    const problem *p = problem_for((scenario){.level = MIXER, .sequences = 2, .length = rows});
    trial second[2];
    for (int overlap = 0; overlap < 2; overlap++) {
        trial first = open_trial(p, kernel, "the first layer");
        second[overlap] = open_trial(p, kernel, overlap ? "overlapped" : "no overlap");
        step s = {.flags = overlap ? GDN_OVERLAP_LAUNCH : 0, .drafts = rows > 1};
        call calls[] = {prepare(&first, s), prepare(&second[overlap], s)};
        gdn_status statuses[2];
        calls[1].mixer.z = calls[0].mixer.out;
        launch_in_a_row(calls, statuses, 2);
        for (int i = 0; i < 2; i++) collect(&calls[i], statuses[i]);
        for (int i = 0; i < 2 && s.drafts; i++) keep(&calls[i], (int32_t[]){rows, rows});
        for (int i = 0; i < 2; i++) release(&calls[i]);
        expect_accurate(&first);
        close_trial(&first);
    }
    close_expecting_same(&second[1], &second[0]);
    close_trial(&second[0]);
}

static void overlapped_launches(gdn_kernel kernel) {
    check_overlap(kernel, 1);
    check_overlap(kernel, 4);
}

#ifdef TEST_ON_GPU
static void work_on_first_use(gdn_kernel kernel) {
    check_chain(kernel, launch_in_a_graph);
}
#endif

const check launch_checks[] = {
#ifdef TEST_ON_GPU
    CHECK(work_on_first_use, ALL), /* before anything else has loaded the kernels */
#endif
    CHECK(back_to_back_calls, ALL),
    CHECK(overlapped_launches, STEPWISE),
    {0}};
