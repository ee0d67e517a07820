"""Start a stage: take the lock, validate the params, run it, check that nothing moved."""

import io
import os
import sys
from importlib import import_module

from tsallis_attention.pipeline.harness.errors import StudyError, reported
from tsallis_attention.pipeline.harness.lock import study_lock
from tsallis_attention.pipeline.harness.watched import KINDS
from tsallis_attention.pipeline.launch.guard import InputGuard
from tsallis_attention.pipeline.params.load import read_tree, validate
from tsallis_attention.pipeline.params.schema import Params


def run_stage(arguments: list[str]) -> None:
    """`arguments` is a stage's name as DVC prints it, such as `optimize@small-tsallis`.

    Under DVC the part after `@` comes from DVC_STAGE, so that no name passes through a shell.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Keep a batch job's log current, whatever its encoding makes of a user's names.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    with reported(), study_lock():
        tree = read_tree()
        params = validate(tree)
        stage, _, target = (arguments or [""])[0].partition("@")
        target = target or os.environ.get("DVC_STAGE", "").rpartition("@")[2]
        item = _matrix_item(params, stage, target)
        guard = InputGuard(stage, item, tree)
        import_module(f"tsallis_attention.pipeline.{stage}").run(params, **item)
        guard.check()


def _matrix_item(params: Params, stage: str, target: str) -> dict[str, str]:
    if stage in ("fetch", "statistics", "report"):
        return {}
    arms = {arm.name: arm._asdict() for arm in params.arms}
    models = {model: {"model": model} for model in params.models}
    kinds = {kind: {"kind": kind} for kind in KINDS}
    items = {"scan": kinds, "optimize": arms, "settle": models, "reseed": arms}.get(stage, {})
    if target not in items:
        raise StudyError(f"there is no stage {stage}@{target}: `dvc stage list` names them")
    return items[target]
