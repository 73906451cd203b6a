"""On a GPU, calls follow torch's current stream and can be captured."""

import pytest
import torch

from recurrence import assert_same_bits, make_inputs
from sluice_gdn import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize(
        ("operation", "starts"),
        [
            (chunk_gated_delta_rule, [0, 700, 1500]),
            (fused_recurrent_gated_delta_rule, [0, 3, 7]),
            (fused_recurrent_gated_delta_rule, [0, 1]),
        ],
    ),
]
DELAY_CYCLES = 200_000_000


def prepare(operation, starts):
    """A call, and the values that it reads."""
    inputs = make_inputs("cuda", batch=1, time=starts[-1], dtype=torch.bfloat16)
    inputs["initial_state"] = torch.randn(len(starts) - 1, 4, 128, 128, device="cuda")
    if len(starts) > 2:
        inputs["cu_seqlens"] = torch.tensor(starts, device="cuda")
    return lambda: operation(**inputs, output_final_state=True), inputs["v"]


def test_side_stream(operation, starts):
    call, values = prepare(operation, starts)
    expected = call()
    values.neg_()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda.synchronize()
        call()  # fills the allocator's cache, since a new allocation may wait for the device
        # A call on any other stream would run during the delay, and see the negated values.
        torch.cuda._sleep(DELAY_CYCLES)
        values.neg_()
        actual = call()
        assert not side.query(), "the call waited for the stream"
    side.synchronize()
    assert_same_bits(actual, expected)


def test_graph_capture(operation, starts):
    call, values = prepare(operation, starts)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = call()
    for _ in range(2):
        values.normal_()
        graph.replay()
        assert_same_bits(captured, call())
