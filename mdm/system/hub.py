"""Loading a model with the library transformers, which is an extra."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from .console import stderr
from .errors import UserError, quote
from .permissions import trusts_remote_code

_TOKENIZER_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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
    """A Hugging Face tokenizer, by its name or its folder. Raises `UserError` if it cannot be loaded."""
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
    if Path(name, "adapter_config.json").is_file():
        raise UserError(f"{name} holds only adapters. Name their base model, or export with --format transformers.")
    if Path(name).is_dir():
        return None
    with loading(name, "model"):
        config = file_of(name, revision, "config.json")
    return config.parent.name if config else None  # the cache keeps each commit's files in a folder of that name


def files_of(name: str, revision: str | None, *, with_weights: bool) -> dict[str, Path]:
    """By name, the files that loading a model and its tokenizer reads. A folder may hold others of the user's."""
    from transformers.dynamic_module_utils import get_relative_imports

    waiting, files = [*_TOKENIZER_FILES, "config.json", "generation_config.json"], {}
    if with_weights:
        waiting += islice((file for file in _WEIGHT_FILES if file_of(name, revision, file)), 1)
    while waiting:
        if (file := waiting.pop()) in files or not (path := file_of(name, revision, file)):
            continue
        files[file] = path
        if file.endswith(("config.json", "index.json")):
            config = json.loads(path.read_bytes())
            waiting += [f"{module}.py" for module in re.findall(r"'(\w+)\.\w+'", str(config.get("auto_map")))]
            waiting += {Path(shard).name for shard in config.get("weight_map", {}).values()}
        elif file.endswith(".py"):
            waiting += [f"{module}.py" for module in get_relative_imports(path) if module.isidentifier()]
    return files


def found_from_anywhere(name: str) -> str:
    """The absolute path of a model or a tokenizer that is a folder, so that a stored config works from any other."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def require_all_weights(loading_info: Mapping[str, Any]) -> None:
    """The library would fill the gaps with random numbers."""
    if missing := sorted(loading_info["missing_keys"]):
        raise ValueError(f"it lacks weights such as {missing[0]}.")
