"""`python -m tsallis_attention` is the `tsallis` command."""

from tsallis_attention.cli import app

app(prog_name="tsallis")
