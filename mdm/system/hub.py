"""Loading a model with the library transformers, which is an extra."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mdm.system.console import stderr
from mdm.system.errors import UserError, quote
from mdm.system.trust import trusts_remote_code


@contextmanager
def loading(name: str, kind: str, *, about_own_code: str) -> Iterator[Any]:
    """Yields the library, made quiet, and turns whatever fails in the block into a message."""
    try:
        import transformers
    except ImportError:
        raise UserError(f"A {kind} needs transformers. Install the extra: pip install '.[transformers]'") from None
    transformers.logging.set_verbosity_error()
    if not stderr.is_terminal:
        transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # the hub, the file system and each format raise their own
        cause = " ".join(str(error).split())[:400]
        if "trust_remote_code" in str(error):
            cause = f"it needs code from its repository, which {about_own_code}."
        raise UserError(f"Cannot load {quote(name, 200)} as a {kind}: {cause}") from None


def vocabulary_digest(name: str) -> str:
    """A hash of a tokenizer's tokens and their ids."""
    with loading(name, "tokenizer", about_own_code="runs only with --trust-remote-code") as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=trusts_remote_code())
    return hashlib.sha256(ascii(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()[:16]


def require_all_weights(loading_info: Mapping[str, Any]) -> None:
    """The library would fill the gaps with random numbers."""
    if missing := sorted(loading_info["missing_keys"]):
        raise ValueError(f"it lacks weights such as {missing[0]}.")
