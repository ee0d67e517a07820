"""The paper's penalty on the entropy of attention."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tsallis_attention.study.train.regulariser import Batch, Regulariser

if TYPE_CHECKING:
    from torch import Tensor

    from tsallis_attention.study.models.network import Network


@dataclass(kw_only=True)
class Tsallis(Regulariser):
    noun = "penalty"
    switch = "penalty_weight"
    required = ("tsallis_q", "entropy_target")
    capturable = True

    tsallis_q: float = field(default=1.0, metadata={"gt": 0})
    entropy_target: float = field(default=0.0, metadata={"ge": 0, "le": 1})
    penalty_weight: float = field(default=0.0, metadata={"ge": 0})
    reduction: Literal["global", "layer", "head", "row"] = "global"

    def start(self, network: "Network", settings: Any) -> None:
        from tsallis_attention.library.penalty import TsallisPenalty

        self._penalty = TsallisPenalty(
            settings.q, self.entropy_target, self.penalty_weight, self.reduction
        )
        network.connect(self._penalty)

    def loss(self, logits: "Tensor", batch: Batch) -> "Tensor":
        return self._penalty()
