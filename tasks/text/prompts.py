"""How a prompt is put to the model: after which examples, and in which frame."""

from collections.abc import Sequence
from typing import Literal

from mdm import Tokenizer, UserError

from .tokenizers import HuggingFace

END, SEPARATOR = "<end>", "<sep>"
Style = Literal["separator", "plain", "chat"]


def tokens_before_answer(
    cutter: Tokenizer, style: Style, examples: Sequence[tuple[str, str]], prompt: str
) -> list[str]:
    if style == "chat":
        if not isinstance(cutter, HuggingFace):
            raise UserError("--task.prompt_style chat needs a Hugging Face tokenizer as --task.tokens.")
        return cutter.chat([*(turn for example in examples for turn in example), prompt])
    text = "".join(f"{asked}\n{answered}\n\n" for asked, answered in examples) + prompt
    if style == "separator":
        return [*cutter.split(text), SEPARATOR]
    return [*(cutter.opening() if isinstance(cutter, HuggingFace) else ()), *cutter.split(f"{text}\n")]
