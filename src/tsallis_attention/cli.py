"""The `tsallis` command. It only dispatches, and imports a command's code when that is run."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tsallis_attention.pipeline.harness.errors import reported

app = typer.Typer(
    help="Test a Tsallis-entropy penalty on attention. `dvc repro` runs the study in params.yaml.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
runs = typer.Typer(help="Move and free the study's training runs.", no_args_is_help=True)
app.add_typer(runs, name="runs")


def _run(command: str, *arguments: Any) -> None:
    with reported():
        import_module(f"tsallis_attention.pipeline.commands.{command}").main(*arguments)


@app.command()
def preset(
    name: Annotated[str | None, typer.Argument(help="Leave out to list the presets.")] = None,
) -> None:
    """Rewrite params.yaml from a preset."""
    _run("preset", name)


@app.command()
def check() -> None:
    """Validate params.yaml, and say how many runs it asks for."""
    _run("check")


@app.command()
def estimate() -> None:
    """Time a few steps, and say how long the study will take and how much memory it needs."""
    _run("estimate")


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def bench(context: typer.Context) -> None:
    """Print speed and memory tables for this machine."""
    import_module("tsallis_attention.bench.__main__").main(context.args)


@app.command()
def status() -> None:
    """Show how far the study has come, and what is training now."""
    _run("status")


@runs.command("import")
def import_runs(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Folders of runs. By default, the stages' outputs.")
    ] = None,
) -> None:
    """Add runs to the store: after `dvc pull`, or from a machine that ran the trainer alone."""
    _run("import_runs", paths or [])


@runs.command("export")
def export_runs(
    file: Annotated[Path, typer.Argument(help="The settings file to write.")],
    device: Annotated[
        Literal["cuda", "cpu", "mps"], typer.Option(help="The other machine's kind of device.")
    ] = "cuda",
) -> None:
    """Write the settings of the runs still to do, for `python -m tsallis_attention.training`."""
    _run("export_runs", file, device)


@runs.command()
def gc(yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Delete stored runs that the present params, data and code do not use."""
    _run("gc", yes)
