"""libgdn: the public drop-in function, and what only its C interface offers."""

import torch
from torch import Tensor

from gdnbench.inputs import KEY_HEADS, NORM_EPSILON, WIDTH, Case, Mixer, Rule
from gdnbench.reference import Result
from sluice_gdn import _gdn, _tensors, chunk_gated_delta_rule
from sluice_gdn._tensors import address, rows

KERNELS = {
    "auto": _gdn.KERNEL_AUTO,
    "naive": _gdn.KERNEL_NAIVE,
    "recurrent": _gdn.KERNEL_RECURRENT,
    "chunked": _gdn.KERNEL_CHUNKED,
    "portable": _gdn.KERNEL_CHUNKED_PORTABLE,
}


def version() -> str:
    return str(_gdn.library().gdn_version().decode())


def drop_in(rule: Rule) -> Result:
    out, state = chunk_gated_delta_rule(**rule.tensors(), output_final_state=True)
    return out, state


def delta_rule(rule: Rule, kernel: str) -> Result:
    """What the drop-in function does, on the named kernel."""
    case = rule.case
    out, state = torch.empty_like(rule.v), torch.empty_like(rule.initial_state)
    arguments = _gdn.Rule(
        q=rows(rule.q),
        k=rows(rule.k),
        v=rows(rule.v),
        g=rows(rule.g),
        beta=rows(rule.beta),
        out=rows(out),
    )
    pool = _gdn.Pool(
        slots=case.sequences,
        layout=_gdn.STATE_KEY_VALUE,
        initial=address(rule.initial_state),
        final=address(state),
    )
    context = _context(case, out.device, kernel)
    _gdn.library().gdn_delta_rule(_shape(case), arguments, pool, _batch(case), context)
    return out, state


def mix(
    mixer: Mixer, kernel: str = "auto", overlap: bool = False, log: Tensor | None = None
) -> Result:
    """Advances the mixer's state in place, unless a log makes the rows drafts."""
    case, out = mixer.case, torch.empty_like(mixer.z)
    arguments = _gdn.Mixer(
        norm_epsilon=NORM_EPSILON,
        conv=address(mixer.conv),
        decay_rate=address(mixer.decay_rate),
        dt_bias=address(mixer.dt_bias),
        norm=address(mixer.norm),
        qkv=rows(mixer.qkv),
        a=rows(mixer.a),
        b=rows(mixer.b),
        z=rows(mixer.z),
        out=rows(out),
    )
    context = _context(case, out.device, kernel)
    context.flags = _gdn.OVERLAP_LAUNCH if overlap else 0
    batch = _batch(case, mixer.positions, log)
    _gdn.library().gdn_mix(_shape(case), arguments, _pool(mixer), batch, context)
    return out, mixer.state


class Drafts:
    """The mixer's rows as drafts, all of which are then kept."""

    def __init__(self, mixer: Mixer) -> None:
        self._mixer = mixer
        self._log = mixer.a.new_empty(log_bytes(mixer.case), dtype=torch.uint8)
        self._kept = torch.full_like(mixer.positions, mixer.case.tokens)
        self.out, _ = self.verify()

    def verify(self) -> Result:
        return mix(self._mixer, "recurrent", log=self._log)

    def keep(self) -> Result:
        mixer, case = self._mixer, self._mixer.case
        batch = _batch(case, mixer.positions, self._log)
        context = _context(case, self._log.device, "recurrent")
        _gdn.library().gdn_keep(_shape(case), address(self._kept), _pool(mixer), batch, context)
        return self.out, mixer.state


def log_bytes(case: Case) -> int:
    return _gdn.log_bytes(_shape(case), case.rows)


def workspace_bytes(case: Case, device: str) -> int:
    context = _tensors.context(torch.device(device))
    return _gdn.workspace_bytes(_shape(case), case.sequences, case.rows, context)


def chosen_kernel(case: Case, device: str) -> str:
    context = _tensors.context(torch.device(device))
    chosen = _gdn.chosen_kernel(_shape(case), case.sequences, case.rows, context)
    return next(name for name, kernel in KERNELS.items() if kernel == chosen)


def _shape(case: Case) -> _gdn.Shape:
    return _gdn.Shape(
        key_heads=KEY_HEADS, value_heads=case.value_heads, key_width=WIDTH, value_width=WIDTH
    )


def _batch(case: Case, positions: Tensor | None = None, log: Tensor | None = None) -> _gdn.Batch:
    return _gdn.Batch(
        sequences=case.sequences, rows=case.rows, positions=address(positions), log=address(log)
    )


def _pool(mixer: Mixer) -> _gdn.Pool:
    state = address(mixer.state)
    return _gdn.Pool(
        slots=mixer.case.sequences, initial=state, final=state, history=address(mixer.history)
    )


def _context(case: Case, device: torch.device, kernel: str) -> _gdn.Context:
    context = _tensors.context(device, KERNELS[kernel])
    _tensors.attach_workspace(context, _shape(case), _batch(case), device)
    return context
