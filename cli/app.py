"""The command tree, and the one place where errors become messages and exit codes."""

import io
import os
import sys
import warnings

import typer

from theory.support.errors import InputError

from . import audit, cache, data, empirical, link, metrics, report, theory

app = typer.Typer(
    help="How spurious correlation breaks out-of-distribution detection.",
    epilog="Example: spood empirical run --dataset colormnist --epochs 3",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(audit.app)
app.add_typer(theory.app, name="theory")
app.add_typer(empirical.app, name="empirical")
app.add_typer(data.app, name="data")
app.add_typer(metrics.app)
app.add_typer(report.app)
app.add_typer(link.app)
app.add_typer(cache.app)


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's large tensors: fewer page faults
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # what the terminal has no letters for is spelt out
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="spood")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
