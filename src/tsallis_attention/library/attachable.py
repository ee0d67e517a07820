"""What the penalty and the monitor share: an order q, and being attached to models."""

from typing import Any, Self

from torch import Tensor, nn

from tsallis_attention.library.attach.attachment import Attachment, Patterns
from tsallis_attention.library.collector import Collector
from tsallis_attention.library.ops.attention import RowEntropy


class Attachable:
    def __init__(self, collector: Collector) -> None:
        self._attachments: list[Attachment] = []
        self._collector = collector

    @property
    def q(self) -> float | Tensor:
        return self._collector.q

    @q.setter
    def q(self, q: float | Tensor) -> None:
        self._collector.set_q(q)

    def attach(
        self,
        model: nn.Module,
        layers: Patterns = "*",
        exclude: Patterns = (),
        cross_attention: Patterns | None = None,
    ) -> Self:
        """Measure the attention in `model`, until `remove()` or the end of a `with` block.

        `layers` and `exclude` are names from `model.named_modules()`, with `*` as a wildcard;
        a name covers everything inside that module. `cross_attention` names the layers whose
        keys are another sequence than their queries, where the default guess does not fit.
        """
        attachment = Attachment(self._collector, model, layers, exclude, cross_attention)
        self._check_names(attachment.module_names)
        attachment.install(self._attachments)
        self._attachments.append(attachment)
        return self

    def remove(self) -> None:
        """Restore every model that this is attached to."""
        while self._attachments:
            self._attachments.pop().uninstall()

    def is_collecting(self) -> bool:
        """Whether a forward pass made now would count."""
        return self._collector.is_collecting()

    def record(self, layer: str, rows: RowEntropy) -> None:
        """Count the rows of one call of `attend`, for a model that calls it itself."""
        if self.is_collecting():
            self._collector.send(layer, rows)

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

    def __del__(self) -> None:
        # Running a notebook's cell again must not leave the old one on the model, at work.
        if hasattr(self, "_attachments"):  # unless its settings were refused
            self.remove()

    def __getstate__(self) -> dict[str, Any]:
        # A copy of the model is bare, so a copy of this is attached to nothing.
        return vars(self) | {"_attachments": []}
