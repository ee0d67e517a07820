"""The callback for Lightning's Trainer, against a plain loop."""

import copy

import pytest
import torch
from attach.support import DEVICE, Net, assert_close, new_penalty, tokens

from tsallis_attention import EntropyMonitor


def fit(net, batches, source, scaler=None, automatic=True):
    """Two batches a step. Gives what was logged at each step."""
    # It takes seconds, which a process that runs none of these tests need not pay.
    lightning = pytest.importorskip("lightning.pytorch")
    from tsallis_attention.lightning import TsallisCallback

    logged = []

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    class Logger(lightning.loggers.Logger):
        name, version = "list", 0

        def log_metrics(self, metrics, step):
            logged.append(metrics)

        def log_hyperparams(self, params):
            pass

    class Scaled(lightning.plugins.MixedPrecision):
        autocast_context_manager = staticmethod(torch.enable_grad)  # scaled, yet exact

    module = Module()
    module.net, module.automatic_optimization = net, automatic
    lightning.Trainer(
        accelerator=DEVICE.type,
        devices=1,
        max_epochs=1,
        accumulate_grad_batches=2 if automatic else 1,
        log_every_n_steps=1,
        logger=Logger(),
        callbacks=[TsallisCallback(source)],
        plugins=scaler and Scaled("16-mixed", DEVICE.type, scaler),
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, iter(batches))
    assert not source.is_attached
    return logged


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).to(DEVICE)


@pytest.mark.parametrize("scaled", [False, True])
def test_steps_equal_a_plain_loops_under_accumulation(scaled):
    net, batches, values = Net(depth=1), [tokens() for _ in range(4)], []
    twin, start = copy.deepcopy(net), weights(net)
    optimizer = torch.optim.SGD(twin.parameters(), 0.01)
    with new_penalty().attach(twin) as penalty:
        for step in (batches[:2], batches[2:]):
            for batch in step:
                loss, value = twin(batch).square().mean(), penalty()
                ((loss + value) / 2).backward()
            values.append(value.item())
            optimizer.step()
            optimizer.zero_grad()

    logs = fit(net, batches, new_penalty(), torch.amp.GradScaler(DEVICE.type) if scaled else None)
    assert_close(weights(net) - start, weights(twin) - start)
    assert [each["penalty"] for each in logs] == pytest.approx(values, rel=1e-3)
    assert logs[-1]["entropy/all"] == pytest.approx(penalty.report().mean, rel=1e-3)


def test_a_monitor_logs_and_manual_optimisation_refuses_a_penalty():
    net, x = Net(depth=1), tokens()
    with EntropyMonitor().attach(net) as monitor:
        net(x)
    (logs,) = fit(net, [tokens(), x], EntropyMonitor())
    assert logs["entropy/net.blocks.0.attn"] == pytest.approx(monitor.report().mean, rel=1e-4)
    with pytest.raises(ValueError, match="manual optimisation"):
        fit(net, [x], new_penalty(), automatic=False)
