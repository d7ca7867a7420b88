"""Loading a model with the library transformers, which is an extra."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mdm.system.console import stderr
from mdm.system.errors import UserError, quote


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


def require_all_weights(loading_info: Mapping[str, Any]) -> None:
    """The library would fill the gaps with random numbers."""
    if missing := sorted(loading_info["missing_keys"]):
        raise ValueError(f"it lacks weights such as {missing[0]}.")
