"""Both operations against the float64 recurrence."""

from itertools import pairwise

import pytest
import torch
from torch.nn import functional

from recurrence import (
    CHUNKED_ERROR,
    RECURRENT_ERROR,
    assert_same_bits,
    make_inputs,
    recurrence,
    relative_error,
)
from sluice_gdn import _tensors, chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

pytestmark = pytest.mark.parametrize(
    "operation", [chunk_gated_delta_rule, fused_recurrent_gated_delta_rule], ids=["chunk", "step"]
)


def check(operation, inputs, expected, **options):
    out, state = operation(**inputs, **options, output_final_state=True)
    assert (out.dtype, state.dtype) == (inputs["v"].dtype, torch.float32)
    assert out.device == state.device == inputs["v"].device
    chunked = operation is chunk_gated_delta_rule and out.is_cuda
    bound = CHUNKED_ERROR if chunked else RECURRENT_ERROR
    rounding = torch.finfo(out.dtype).eps / 2
    assert relative_error(out, expected[0]) <= max(bound, rounding)
    assert relative_error(state, expected[1]) <= bound


@pytest.mark.parametrize("time", [1, 5, 64, 333])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_lengths_and_types(operation, device, time, dtype):
    inputs = make_inputs(device, time=time, dtype=dtype)
    initial_state = inputs["initial_state"].clone()
    check(operation, inputs, recurrence(**inputs))
    assert torch.equal(inputs["initial_state"], initial_state)


@pytest.mark.parametrize("widths", [(64, 64), (60, 100), (256, 32), (1, 3)], ids=str)
def test_other_widths_in_both_state_layouts(operation, device, widths):
    inputs = make_inputs(device, heads=(3, 3), widths=widths)
    out, state = recurrence(**inputs)
    check(operation, inputs, (out, state))
    inputs["initial_state"] = inputs["initial_state"].mT
    check(operation, inputs, (out, state.mT), state_v_first=True)


def test_former_name_of_the_state_layout(operation, device):
    inputs = make_inputs(device)
    out, state = recurrence(**inputs)
    inputs["initial_state"] = inputs["initial_state"].mT
    with pytest.warns(DeprecationWarning, match="state_v_first"):
        check(operation, inputs, (out, state.mT), transpose_state_layout=True)


def test_states_are_optional(operation, device):
    inputs = make_inputs(device) | {"initial_state": None}
    check(operation, inputs, recurrence(**inputs))
    out, state = operation(**inputs)
    assert state is None
    assert torch.equal(out, operation(**inputs, output_final_state=True)[0])


def test_initial_state_of_another_type(operation, device):
    inputs = make_inputs(device)
    inputs["initial_state"] = inputs["initial_state"].bfloat16()
    check(operation, inputs, recurrence(**inputs))


def test_gates_are_optional(operation, device):
    inputs = make_inputs(device)
    ones = torch.ones_like(inputs["g"])
    expected = recurrence(**inputs | {"g": 0 * ones, "beta": ones})
    check(operation, inputs | {"g": None, "beta": None}, expected)
    expected = recurrence(**inputs | {"beta": ones.sigmoid()})
    check(operation, inputs | {"beta": None}, expected, use_beta_sigmoid_in_kernel=True)


def test_output_type_follows_flash_linear_attention(operation, device):
    inputs = make_inputs(device)
    out, _ = operation(**inputs | {"v": inputs["v"].half()})
    assert out.dtype == (torch.float32 if operation is chunk_gated_delta_rule else torch.float16)


def test_scale(operation, device):
    inputs = make_inputs(device)
    check(operation, inputs, recurrence(**inputs, scale=-0.3), scale=-0.3)
    assert not operation(**inputs, scale=0)[0].any()


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("doubled", [False, True])
def test_activations_in_the_kernel(operation, device, with_bias, doubled):
    raw = make_inputs(device)
    raw |= {name: torch.randn_like(raw[name]) for name in ("k", "g", "beta")}
    a_log, bias = torch.randn(2, 4).to(device) - 1
    cooked = {
        name: raw[name] / (raw[name].square().sum(-1, keepdim=True) + 1e-6).sqrt() for name in "qk"
    }
    cooked["g"] = -a_log.exp() * functional.softplus(raw["g"] + bias * with_bias)
    cooked["beta"] = raw["beta"].sigmoid() * (2 if doubled else 1)
    check(
        operation,
        raw,
        recurrence(**raw | cooked),
        use_qk_l2norm_in_kernel=True,
        use_beta_sigmoid_in_kernel=True,
        allow_neg_eigval=doubled,
        use_gate_in_kernel=True,
        A_log=a_log,
        dt_bias=bias if with_bias else None,
    )


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_packed_sequences(operation, device, dtype):
    starts = [0, 1, 1, 130, 300]
    inputs = make_inputs(device, batch=1, time=starts[-1])
    del inputs["initial_state"]
    states = torch.randn(4, 4, 128, 128).to(device)
    outs, finals = zip(
        *(
            recurrence(*(x[:, first:end] for x in inputs.values()), state[None])
            for (first, end), state in zip(pairwise(starts), states, strict=True)
        ),
        strict=True,
    )
    expected = torch.cat(outs, dim=1), torch.cat(finals)
    cu_seqlens = torch.tensor(starts, dtype=dtype, device=device)
    check(operation, inputs, expected, initial_state=states, cu_seqlens=cu_seqlens)


@pytest.mark.parametrize(("batch", "time"), [(2, 0), (0, 3)])
def test_no_tokens(operation, device, batch, time):
    inputs = make_inputs(device, batch=batch, time=time)
    out, state = operation(**inputs, output_final_state=True)
    assert out.shape == inputs["v"].shape
    assert torch.equal(state, inputs["initial_state"])


def inside_wider_rows(x):
    wide = x.flatten(2).repeat(1, 1, 3)
    return wide.chunk(3, dim=2)[1].view(x.shape)


# Each gives a tensor of the same shape, and says whether libgdn can read it in place.
LAYOUTS = {
    "inside wider rows": (inside_wider_rows, True),
    "every other head": (lambda x: x.repeat_interleave(2, dim=2)[:, :, ::2], True),
    "every other token": (lambda x: x.repeat_interleave(2, dim=1)[:, ::2], True),
    "gaps between sequences": (lambda x: torch.cat([x, x], dim=1)[:, : x.shape[1]], False),
    "heads first": (lambda x: x.transpose(1, 2).contiguous().transpose(1, 2), False),
    "time last": (lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1), False),
    "broadcast heads": (lambda x: x[:, :, :1].expand(x.shape), False),
    "broadcast batch": (lambda x: x[:1].expand(x.shape), False),
    "odd address": (lambda x: functional.pad(x.flatten(), (1, 0))[1:].view(x.shape), False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("batch", "time"), [(2, 70), (1, 70), (3, 1)])
def test_strides_change_no_bit(operation, device, layout, batch, time):
    arrange, in_place = LAYOUTS[layout]
    inputs = {name: arrange(x) for name, x in make_inputs(device, batch, time).items()}
    if in_place:
        assert all(_tensors.as_rows(inputs[name]) is inputs[name] for name in "qkvg")
    packed = {name: x.clone(memory_format=torch.contiguous_format) for name, x in inputs.items()}
    assert_same_bits(
        operation(**inputs, output_final_state=True), operation(**packed, output_final_state=True)
    )


def test_inside_torch_compile(operation, device):
    def doubled(inputs):
        return 2 * operation(**inputs)[0]

    inputs = make_inputs(device)
    assert torch.equal(torch.compile(doubled, backend="eager")(inputs), doubled(inputs))
