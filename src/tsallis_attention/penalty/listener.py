"""What the penalty and the monitor share: an order q, and being attached to models."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tsallis_attention.penalty.attach.attachment import Attachment
from tsallis_attention.penalty.attention import RowEntropy
from tsallis_attention.penalty.entropy import check_q
from tsallis_attention.penalty.names import Patterns
from tsallis_attention.penalty.outbox import Outbox, Record


def host_scalar(number: float | Tensor) -> Tensor:
    """A setting as a tensor, on whose value compiled code is not specialised.

    A CPU scalar reaches a GPU kernel as an argument, with no copy.
    """
    if isinstance(number, Tensor):
        return number.reshape(())
    return torch.tensor(number, dtype=torch.float64, device="cpu")


class Listener:
    needs_gradient: ClassVar[bool]

    def __init__(self, q: float | Tensor, outbox: Outbox) -> None:
        self.q = q
        self.outbox = outbox
        self._attachments: list[Attachment] = []

    @property
    def q(self) -> float | Tensor:
        return self._q

    @q.setter
    def q(self, q: float | Tensor) -> None:
        check_q(float(q))
        self._q, self._q_scalar = q, host_scalar(q)

    def q_on(self, device: torch.device) -> float | Tensor:
        """`q` in the form that neither recompiles a graph nor waits for a copy to `device`."""
        if not torch.compiler.is_compiling():
            return self._q
        if self._q_scalar.device == device:
            return self._q_scalar
        return torch.ones((), dtype=torch.float64, device=device) * self._q_scalar

    def attach(
        self,
        model: nn.Module,
        layers: Patterns = "*",
        exclude: Patterns = (),
        cross_attention: Patterns | None = None,
    ) -> Self:
        """Listen to the attention in `model`, until `remove()` or the end of a `with` block.

        `layers` and `exclude` are names from `model.named_modules()`, with `*` as a wildcard;
        a name covers everything inside that module. `cross_attention` names the layers whose
        keys are another sequence than their queries, where the default guess does not fit.
        """
        attachment = Attachment(self, model, layers, exclude, cross_attention)
        self._check_names(attachment.module_names)
        attachment.install(self._attachments)
        self._attachments.append(attachment)
        return self

    def remove(self) -> None:
        """Restore every model that this is attached to."""
        while self._attachments:
            self._attachments.pop().uninstall()

    def record(self, layer: str, rows: RowEntropy) -> None:
        """Count the rows of one call of `attend`, for a model that calls it itself."""
        if self.is_listening():
            self.send(Record(layer, rows))

    def is_listening(self) -> bool:
        return torch.is_grad_enabled() or not self.needs_gradient

    def send(self, record: Record) -> None:
        if record.rows.entropy.ndim != 3:
            record = Record(record.source, RowEntropy(*map(_with_heads, record.rows)), *record[2:])
        self.outbox.send(record)

    def _check_names(self, module_names: list[str]) -> None:
        """Refuse settings that name no module of the model."""

    def _why_nothing(self) -> str:
        if not self._attachments:
            return "It is attached to no model: call attach(model) first. A copy is not attached."
        return (
            "If one has, then the chosen layers call neither scaled_dot_product_attention nor "
            "nn.MultiheadAttention, and their attention cannot be reached."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> dict[str, Any]:
        # A copy of the model is bare, so a copy of this is attached to nothing.
        return vars(self) | {"_attachments": []}


def _with_heads(rows: Tensor) -> Tensor:
    """[batch, heads, queries], from attention that has no heads or several batch dimensions."""
    return rows.flatten(0, -3) if rows.ndim > 3 else rows.reshape(-1, 1, rows.shape[-1])
