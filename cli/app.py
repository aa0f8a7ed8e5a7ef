"""The command tree, and the one place where errors become messages and exit codes."""

import sys
import warnings

import typer

from theory.errors import InputError

app = typer.Typer(
    help="How spurious correlation breaks out-of-distribution detection.",
    epilog="Example: spood empirical run --dataset colormnist --epochs 3",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="spood")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
