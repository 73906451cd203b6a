/* The two ends of a pass: describing it to the device, and launching and waiting for it. */
#include "backend/cuda/state.h"
#include "base/sizes.h"

#include <string.h>

static void send_page_table(sl_cuda *cuda, const sl_run *run) {
    size_t first = (size_t)run->slot * sl_table_stride(&cuda->limits);
    size_t bytes = SL_DIVIDE_UP(run->position + run->rows, SL_PAGE_TOKENS) * sizeof *run->pages;
    int32_t *sent = cuda->host.page_tables + first;
    if (memcmp(sent, run->pages, bytes) == 0) return;
    memcpy(sent, run->pages, bytes);
    sl_cuda_note(cuda, cudaMemcpyAsync(cuda->buffers.page_tables + first, sent, bytes,
                                       cudaMemcpyHostToDevice, cuda->stream));
}

/* Returns how many it wrote. */
static int list_pages(const sl_run *run, sl_page_rows *pages) {
    int count = 0, end = run->position + run->rows;
    for (int page = run->position / SL_PAGE_TOKENS; page * SL_PAGE_TOKENS < end; page++) {
        int offset = page * SL_PAGE_TOKENS - run->position;
        pages[count++] = (sl_page_rows){.slot = run->slot,
                                        .page = page,
                                        .row = run->first_row + offset,
                                        .begin = SL_MAX(0, -offset),
                                        .end = SL_MIN(SL_PAGE_TOKENS, run->rows - offset)};
    }
    return count;
}

static void list_places(const sl_run *run, sl_row_place *places) {
    for (int i = 0; i < run->rows; i++)
        places[run->first_row + i] = (sl_row_place){.slot = run->slot,
                                                    .position = run->position + i,
                                                    .run_first = run->position,
                                                    .run_last = run->position + run->rows - 1};
}

static sl_draw draw_of(const sl_output *output) {
    sl_draw draw = {.slot = output->slot,
                    .position = output->position,
                    .wanted = output->sampling,
                    .pending_count = output->pending_count};
    if (output->sampling) draw.sampling = *output->sampling;
    for (int i = 0; i < output->pending_count; i++) draw.pending[i] = output->pending[i];
    return draw;
}

/* Masks are large and few passes have any, so they travel apart from the graph. A pass draws for no
 * more rows than the head takes. */
static void send_masks(sl_cuda *cuda, const sl_pass *pass, sl_draw *draws) {
    size_t words = (size_t)sl_mask_words(cuda->shape.tokens), used = 0;
    for (int i = 0; i < pass->output_count; i++) {
        if (!pass->outputs[i].mask) continue;
        memcpy(cuda->host.masks + used, pass->outputs[i].mask, words * sizeof(uint32_t));
        draws[i].mask = cuda->buffers.masks + used;
        used += words;
    }
    if (used)
        sl_cuda_note(cuda,
                     cudaMemcpyAsync(cuda->buffers.masks, cuda->host.masks, used * sizeof(uint32_t),
                                     cudaMemcpyHostToDevice, cuda->stream));
}

/* Writes the pass into host memory, and returns its size. */
static size_t describe_pass(sl_cuda *cuda, const sl_pass *pass) {
    sl_arena host = {.base = cuda->host.pass}, device = {.base = cuda->buffers.pass};
    sl_pass_arrays arrays = sl_take_pass(&host, pass);
    cuda->arrays = sl_take_pass(&device, pass);
    cuda->page_count = 0;
    for (int i = 0; i < pass->run_count; i++) {
        arrays.slots[i] = pass->runs[i].slot;
        arrays.positions[i] = pass->runs[i].position;
        arrays.starts[i] = pass->runs[i].first_row;
        if (pass->kind == SL_GENERATED)
            list_places(&pass->runs[i], arrays.places);
        else
            cuda->page_count += list_pages(&pass->runs[i], arrays.pages + cuda->page_count);
    }
    arrays.starts[pass->run_count] = pass->rows;
    memcpy(arrays.tokens, pass->tokens, (size_t)pass->rows * sizeof *pass->tokens);
    for (int i = 0; i < pass->output_count; i++) {
        arrays.output_rows[i] = pass->outputs[i].row;
        arrays.draws[i] = draw_of(&pass->outputs[i]);
    }
    send_masks(cuda, pass, arrays.draws);
    for (int i = 0; i < pass->save_count; i++) {
        arrays.save_rows[i] = pass->saves[i].row;
        arrays.save_slots[i] = cuda->limits.slots + pass->saves[i].snapshot;
    }
    return host.used;
}

bool sl_cuda_begin(sl_backend *backend, const sl_pass *pass) {
    sl_cuda *cuda = (sl_cuda *)backend;
    cuda->pass = pass;
    cuda->failure.status = SLUICE_OK;
    cuda->addends = 0;
    cuda->head_count = 0;
    sl_cuda_note(cuda, cudaSetDevice(cuda->device));
    for (int i = 0; i < pass->run_count; i++) send_page_table(cuda, &pass->runs[i]);
    size_t bytes = describe_pass(cuda, pass);
    if (pass->kind == SL_GENERATED) {
        cuda->head_count = pass->output_count;
        cuda->graph = sl_graph_for(&cuda->graphs, pass);
        if (cuda->graph->launchable) return true;
        cudaError_t result = cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeThreadLocal);
        cuda->recording = !result;
        sl_cuda_note(cuda, result);
    }
    sl_cuda_note(cuda, cudaMemcpyAsync(cuda->buffers.pass, cuda->host.pass, bytes,
                                       cudaMemcpyHostToDevice, cuda->stream));
    return false;
}

static void end_recording(sl_cuda *cuda) {
    cudaGraph_t graph = NULL;
    cuda->recording = false;
    sl_cuda_note(cuda, cudaStreamEndCapture(cuda->stream, &graph));
    if (cuda->failure.status == SLUICE_OK)
        sl_cuda_note(cuda, sl_graph_complete(&cuda->graphs, cuda->graph, graph));
    if (graph) (void)cudaGraphDestroy(graph);
}

sluice_status sl_cuda_finish(sl_backend *backend, int32_t *tokens, sluice_error *error) {
    sl_cuda *cuda = (sl_cuda *)backend;
    if (cuda->recording) end_recording(cuda);
    if (cuda->pass->kind == SL_GENERATED && cuda->failure.status == SLUICE_OK)
        sl_cuda_note(cuda, cudaGraphLaunch(cuda->graph->launchable, cuda->stream));
    sl_cuda_note(cuda, cudaStreamSynchronize(cuda->stream));
    if (cuda->failure.status != SLUICE_OK)
        return sl_fail(error, cuda->failure.status, "%s", cuda->failure.message);
    memcpy(tokens, cuda->host.sampled, (size_t)cuda->head_count * sizeof *tokens);
    return SLUICE_OK;
}
