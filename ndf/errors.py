"""Errors that a user can act on. The command line prints them as one line."""

import math
from collections.abc import Mapping


class NdfError(ValueError):
    """Bad input or settings; the message says what to change."""


class Diverged(NdfError):
    """The learner's loss blew up."""


def choose[T](table: Mapping[str, T], name: str, what: str) -> T:
    if name not in table:
        raise NdfError(f"unknown {what} {name!r}; choose from {', '.join(table)}")
    return table[name]


def require_positive(**values: float | None) -> None:
    """Check the options that were given; None stands for a default."""
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise NdfError(f"--{name.replace('_', '-')} must be a positive number, not {value}")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
