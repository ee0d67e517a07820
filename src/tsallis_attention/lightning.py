"""The penalty or the monitor in Lightning's `Trainer`."""

from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from tsallis_attention.library.monitor import EntropyMonitor
from tsallis_attention.library.penalty import TsallisPenalty


class TsallisCallback(Callback):
    """Adds a penalty to every training step, or runs a monitor, and logs the entropy.

        Trainer(callbacks=[TsallisCallback(TsallisPenalty(floor=0.4))])

    It attaches them for the length of `fit()`, unless they are attached already. `heads` logs
    each head beside each layer. The loss that `training_step` returns stays the model's own.
    """

    def __init__(
        self, penalty_or_monitor: TsallisPenalty | EntropyMonitor | None = None, heads: bool = False
    ) -> None:
        if not isinstance(penalty_or_monitor, TsallisPenalty | EntropyMonitor | None):
            raise TypeError(
                "TsallisCallback takes a TsallisPenalty or an EntropyMonitor, "
                f"not {type(penalty_or_monitor).__name__}"
            )
        self.penalty_or_monitor = penalty_or_monitor or TsallisPenalty()
        self.heads = heads
        self._batch_penalty: Tensor | None = None
        self._undo = ExitStack()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        source = self.penalty_or_monitor
        if isinstance(source, TsallisPenalty) and not module.automatic_optimization:
            raise ValueError(
                "With manual optimisation the callback cannot tell which loss takes the penalty. "
                "Attach the penalty, and add penalty() to that loss in training_step."
            )
        if not source.is_attached:
            self._undo.enter_context(source.attach(module))

    def on_train_batch_start(self, *_: Any) -> None:
        self._batch_penalty = None
        self.penalty_or_monitor.clear()  # of a validation's passes, or a skipped batch's

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        if isinstance(self.penalty_or_monitor, TsallisPenalty):
            value = self.penalty_or_monitor()
            self._batch_penalty = value.detach()
            # This loss is a copy, already divided for accumulation and scaled for fp16.
            share = value / trainer.accumulate_grad_batches
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            loss.add_(share if scaler is None else scaler.scale(share))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        # A report waits for the device, so none is made that the logger would drop.
        if not trainer.log_every_n_steps or trainer.global_step % trainer.log_every_n_steps:
            return
        if self._batch_penalty is not None:
            module.log("penalty", self._batch_penalty)
        elif isinstance(self.penalty_or_monitor, TsallisPenalty):
            return  # training_step has skipped this batch
        module.log_dict(self.penalty_or_monitor.report().scalars(self.heads))

    def on_train_end(self, *_: Any) -> None:
        self._undo.close()

    def on_exception(self, *_: Any) -> None:
        self._undo.close()
