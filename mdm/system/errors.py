"""The errors that reach a user as a message instead of a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a command, a config or a file. The message names the cause and the remedy."""


class InvalidProblem(UserError):
    """One problem is malformed, unsolvable, ambiguous or too large for the model."""


class MissingAbility(UserError):
    """The work needs a task that can generate, solve or order its problems, and this one cannot."""


class UnfitDecoder(UserError):
    """The model cannot serve this decoder."""


class RunFailure(RuntimeError):
    """Work that began well cannot go on: a full disk, a diverged loss, a lost process."""


class Interrupted(SystemExit):
    """A signal stopped the run, after it was saved. The exit status is the shell's: 128 + the signal."""


@contextmanager
def failing_to(action: str, remedy: str = "", kind: type[Exception] = UserError) -> Iterator[None]:
    """Turns a failure of the file system into a message, such as "Cannot read sums.csv: Permission denied."."""
    try:
        yield
    except OSError as error:
        raise kind(f"Cannot {action}: {error.strerror or error}. {remedy}".strip()) from error


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the likeliest intended one."""
    names = sorted(choices)
    close = get_close_matches(name, names, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    listing = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
    return UserError(f"Unknown {kind} {quote(name)}.{guess} {listing}")


def quote(text: str, limit: int = 60) -> str:
    """A user's text, made short and free of control characters, for a message."""
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")
