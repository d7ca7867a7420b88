"""Loading a model with the library transformers, which is an extra."""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mdm.system.console import stderr
from mdm.system.errors import UserError, quote
from mdm.system.trust import trusts_remote_code


@contextmanager
def loading(name: str, kind: str, *, about_own_code: str = "runs only with --trust-remote-code") -> Iterator[Any]:
    """Yields the library, made quiet, and turns whatever fails in the block into a message."""
    try:
        import transformers
    except ImportError:
        raise UserError(f"A {kind} needs transformers. Install the extra: pip install '.[transformers]'") from None
    transformers.logging.set_verbosity_error()
    if not stderr.is_terminal:
        transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # they are for a model's authors
            yield transformers
    except Exception as error:  # the hub, the file system and each format raise their own
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        if "trust_remote_code" in str(error):
            cause = f"it needs code from its repository, which {about_own_code}."
        raise UserError(f"Cannot load {quote(name, 200)} as a {kind}: {cause}") from None


def tokenizer_of(name: str, revision: str | None) -> Any:
    with loading(name, "tokenizer") as transformers:
        return transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=trusts_remote_code()
        )


def file_of(name: str, revision: str | None, file: str) -> Path | None:
    """One file of a model, in its folder or in the Hub's cache; None if it has no such file."""
    from transformers.utils import cached_file

    found = cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


@cache
def commit_of(name: str, revision: str | None) -> str | None:
    """The commit that a branch of a model on the Hub is at. A folder has none."""
    if Path(name).is_dir():
        return None
    with loading(name, "model"):
        config = file_of(name, revision, "config.json")
    return config.parent.name if config else None  # the cache keeps each commit's files in a folder of that name


def vocabulary_digest(name: str, revision: str | None) -> str:
    """A hash of a tokenizer's tokens and their ids."""
    return hashlib.sha256(ascii(sorted(tokenizer_of(name, revision).get_vocab().items())).encode()).hexdigest()[:16]


def require_all_weights(loading_info: Mapping[str, Any]) -> None:
    """The library would fill the gaps with random numbers."""
    if missing := sorted(loading_info["missing_keys"]):
        raise ValueError(f"it lacks weights such as {missing[0]}.")
