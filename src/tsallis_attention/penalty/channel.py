"""The part of a penalty or a monitor that a model holds on to."""

import torch
from torch import Tensor

from tsallis_attention.penalty.attention import RowEntropy
from tsallis_attention.penalty.entropy import check_q
from tsallis_attention.penalty.outbox import Outbox, Record


def host_scalar(number: float | Tensor) -> Tensor:
    """A setting as a tensor, on whose value compiled code is not specialised.

    A CPU scalar reaches a GPU kernel as an argument, with no copy.
    """
    if isinstance(number, Tensor):
        return number.reshape(())
    return torch.tensor(number, dtype=torch.float64, device="cpu")


class Channel:
    """Says which entropy is wanted, and takes the records."""

    def __init__(self, q: float | Tensor, outbox: Outbox, needs_gradient: bool) -> None:
        self.set_q(q)
        self.outbox = outbox
        self.needs_gradient = needs_gradient

    def set_q(self, q: float | Tensor) -> None:
        check_q(float(q))
        self.q, self._q_scalar = q, host_scalar(q)

    def q_on(self, device: torch.device) -> float | Tensor:
        """`q` in the form that neither recompiles a graph nor waits for a copy to `device`."""
        if not torch.compiler.is_compiling():
            return self.q
        if self._q_scalar.device == device:
            return self._q_scalar
        return torch.ones((), dtype=torch.float64, device=device) * self._q_scalar

    def is_listening(self) -> bool:
        return torch.is_grad_enabled() or not self.needs_gradient

    def send(self, source: object, rows: RowEntropy, call: int = 0, training: bool = True) -> None:
        if rows.entropy.ndim != 3:
            rows = RowEntropy(*map(_with_heads, rows))
        self.outbox.send(Record(source, rows, call, training))


def _with_heads(rows: Tensor) -> Tensor:
    """[batch, heads, queries], from attention that has no heads or several batch dimensions."""
    return rows.flatten(0, -3) if rows.ndim > 3 else rows.reshape(-1, 1, rows.shape[-1])
