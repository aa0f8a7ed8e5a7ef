"""The one kind of error that is the user's to fix."""

from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Bad input. The message is one line: the problem, the value received and the way out."""


def choose(kind: str, name: str, choices: Collection[str]) -> str:
    """Return `name`, or refuse it and list the choices."""
    if name not in choices:
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")
    return name


def listing(items: Iterable[object], most: int = 5) -> str:
    """Name the first few items, and count the rest.

    >>> listing(range(7))
    '0, 1, 2, 3, 4 and 2 more'
    """
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """Another library's error, to stand within a sentence.

    >>> first_line(ValueError("Too large.\\nSee above."))
    'ValueError: Too large'
    """
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip(".")
