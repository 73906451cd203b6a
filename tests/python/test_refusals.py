"""What the operations cannot do raises an error that names the argument."""

import pytest
import torch

from recurrence import make_inputs
from sluice_gdn import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

BOTH = pytest.mark.parametrize(
    "operation", [chunk_gated_delta_rule, fused_recurrent_gated_delta_rule], ids=["chunk", "step"]
)


def small(**changes):
    return make_inputs("cpu", **{"batch": 1, "time": 6, "widths": (8, 16)} | changes)


CASES = [
    ({"head_first": True}, TypeError, "unsupported arguments: head_first"),
    ({"q": torch.zeros(6, 2, 8)}, ValueError, "q must be a tensor of shape"),
    ({"k": None}, ValueError, "k must be a tensor of shape"),
    ({"k": torch.zeros(1, 6, 4, 8)}, ValueError, r"k has shape \[1, 6, 4, 8\]; expected"),
    ({"v": torch.zeros(1, 5, 4, 16)}, ValueError, "v has shape"),
    ({"g": torch.zeros(1, 6, 2)}, ValueError, "g has shape"),
    ({"beta": torch.zeros(1, 6, 4, 16)}, NotImplementedError, "beta for each value channel"),
    ({"state_v_first": True}, ValueError, "initial_state has shape"),
    ({"state_v_first": True, "transpose_state_layout": True}, ValueError, "not both"),
    ({"g": torch.zeros(1, 6, 4).double()}, TypeError, "g is torch.float64"),
    ({"g": torch.zeros(1, 6, 4, device="meta")}, ValueError, "g is on meta, but q is on cpu"),
    ({"q": torch.zeros(1, 6, 2, 8, device="meta")}, NotImplementedError, "q is on meta"),
    ({"q": torch.zeros(1).expand(1, 2**32, 2, 8)}, ValueError, "too large"),
    ({"use_gate_in_kernel": True}, ValueError, "needs both g and A_log"),
    ({"use_gate_in_kernel": True, "A_log": torch.zeros(2)}, ValueError, "A_log has shape"),
    ({"allow_neg_eigval": True}, ValueError, "needs use_beta_sigmoid_in_kernel"),
    ({"cu_seqlens": torch.tensor([0.0, 6.0])}, ValueError, "int32 or int64"),
    ({"cu_seqlens": torch.tensor([0, 7])}, ValueError, "must rise from 0"),
    ({"cu_seqlens": torch.tensor([1, 6])}, ValueError, "must rise from 0"),
    ({"cu_seqlens": torch.tensor([0, 9, 6])}, ValueError, "must rise from 0"),
    ({"cu_seqlens": torch.tensor([0, 2, 6])}, ValueError, "initial_state has shape"),
    (small(batch=2) | {"cu_seqlens": torch.tensor([0, 6])}, ValueError, "batch size must be 1"),
    (small(heads=(2, 3)), ValueError, "libgdn: .*heads"),
    (small(widths=(8, 257)), ValueError, "libgdn: .*257"),
]


@BOTH
@pytest.mark.parametrize(("changes", "error", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_argument(operation, changes, error, message):
    with pytest.raises(error, match=message):
        operation(**small() | changes)


@pytest.mark.parametrize(
    ("operation", "name", "value", "error"),
    [
        (chunk_gated_delta_rule, "cp_context", object(), NotImplementedError),
        (chunk_gated_delta_rule, "chunk_size", 48, ValueError),
        (fused_recurrent_gated_delta_rule, "gk", torch.zeros(1, 6, 4, 8), NotImplementedError),
        (fused_recurrent_gated_delta_rule, "gv", torch.zeros(1, 6, 4, 16), NotImplementedError),
    ],
)
def test_option_of_one_operation(operation, name, value, error):
    with pytest.raises(error, match=name):
        operation(**small(), **{name: value})


@BOTH
@pytest.mark.parametrize("name", small())
def test_gradients(operation, name):
    inputs = small()
    expected, _ = operation(**inputs)
    inputs[name].requires_grad_()
    with pytest.raises(NotImplementedError, match=f"^{name} requires gradients"):
        operation(**inputs)
    with torch.no_grad():
        assert torch.equal(operation(**inputs)[0], expected)
