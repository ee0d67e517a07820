"""Entropy per layer and head, in the forms that loggers and plots take."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from tsallis_attention.library.collector import counted_rows
from tsallis_attention.library.ops.attention import RowEntropy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLLAPSED = 0.1  # at q = 1.5, about 1.2 effective keys however long the sequence is


class Totals(NamedTuple):
    """One layer's sums over the rows that count. Each is `[heads]`."""

    entropy: Tensor
    log_effective_keys: Tensor
    rows: Tensor

    @staticmethod
    def of(*calls: RowEntropy) -> "Totals":
        sums = []
        for entropy, log_effective_keys, visible_keys in calls:
            counted = counted_rows(visible_keys)
            columns = torch.stack([entropy.detach(), log_effective_keys, torch.ones_like(entropy)])
            sums.append(torch.where(counted, columns, 0).sum((1, 3)))
        return Totals(*torch.stack(sums).sum(0))


class EntropyReport:
    """Averages over attention rows. Printing it gives a table.

    `entropy`, `effective_keys` and `rows` map each layer's name to a CPU tensor `[heads]`: the
    mean normalised entropy, the geometric mean of the effective number of keys, and the number of
    rows averaged. A head with no row that counts has NaN for both means. A report of no
    forward pass has no layers.
    """

    def __init__(self, layers: Mapping[str, Totals]) -> None:
        self._totals = {
            name: Totals(*torch.stack(totals).cpu().double()) for name, totals in layers.items()
        }
        means = {name: _means(totals) for name, totals in self._totals.items()}
        self.entropy = {name: entropy for name, (entropy, _) in means.items()}
        self.effective_keys = {name: keys for name, (_, keys) in means.items()}
        self.rows = {name: totals.rows.long() for name, totals in self._totals.items()}

    @property
    def mean(self) -> float:
        """The entropy over every row: what the "global" reduction holds to its target."""
        return _overall(*self._totals.values())[0]

    def by_layer(self) -> dict[str, float]:
        """Each layer's entropy, in the form that `TsallisPenalty(target=...)` takes."""
        return {name: _overall(totals)[0] for name, totals in self._totals.items()}

    def scalars(self, heads: bool = True) -> dict[str, float]:
        """A flat dictionary for TensorBoard and its like, with keys such as `entropy/LAYER/0`."""
        flat: dict[str, float] = {}
        if not self._totals:
            return flat
        for column, (kind, per_head) in enumerate(
            [("entropy", self.entropy), ("effective_keys", self.effective_keys)]
        ):
            flat[f"{kind}/all"] = _overall(*self._totals.values())[column]
            for name, totals in self._totals.items():
                flat[f"{kind}/{name}"] = _overall(totals)[column]
                if heads:
                    for head, value in enumerate(per_head[name].tolist()):
                        flat[f"{kind}/{name}/{head}"] = value
        return flat

    def collapsed(self, below: float = COLLAPSED) -> dict[str, list[int]]:
        """The heads whose entropy is under `below`, for each layer that has any."""
        found = {name: (h < below).nonzero().flatten().tolist() for name, h in self.entropy.items()}
        return {name: heads for name, heads in found.items() if heads}

    def plot(self) -> "Figure":
        """A matplotlib figure of each head's entropy, with a cross on the collapsed ones."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        if not self.entropy:
            raise ValueError("The report covers no forward pass, so there is nothing to plot.")
        names, layers = list(self.entropy), list(self.entropy.values())
        cells = torch.nn.utils.rnn.pad_sequence(layers, batch_first=True, padding_value=math.nan)
        width = 2.5 + 0.08 * max(map(len, names)) + 0.3 * cells.shape[1]
        figure = Figure(figsize=(width, max(2.5, 1 + 0.3 * len(names))), layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(cells.tolist(), vmin=0, vmax=1, aspect="auto", cmap="viridis")
        for name, heads in self.collapsed().items():
            axes.scatter(heads, [names.index(name)] * len(heads), marker="x", color="white")
        axes.set_yticks(range(len(names)), names)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("head")
        figure.colorbar(image, label="normalised entropy")
        return figure

    def __repr__(self) -> str:
        width = max(len(name) for name in ["layer", *self._totals])
        lines = [f"{'layer':{width}}  entropy  effective keys  lowest head  highest head"]
        for name, totals in self._totals.items():
            entropy, keys = _overall(totals)
            lowest, highest = self.entropy[name].aminmax()
            lines.append(
                f"{name:{width}}  {entropy:7.3f}  {keys:14.1f}  {lowest:11.3f}  {highest:12.3f}"
            )
        for name, heads in self.collapsed().items():
            listed = f"head{'s' * (len(heads) > 1)} {', '.join(map(str, heads))}"
            lines.append(f"collapsed (entropy under {COLLAPSED}): {name}, {listed}")
        return "\n".join(lines)


def _means(totals: Totals) -> tuple[Tensor, Tensor]:
    # Rounding can leave an even row a hair above 1, which would not do as a target.
    entropy = (totals.entropy / totals.rows).clamp(0, 1)
    return entropy, (totals.log_effective_keys / totals.rows).exp()


def _overall(*layers: Totals) -> tuple[float, float]:
    if not layers:
        return math.nan, math.nan
    entropy, keys = _means(Totals(*torch.cat([torch.stack(one) for one in layers], 1).sum(1)))
    return entropy.item(), keys.item()
