"""How a prompt is put to the model: after which examples, and in which frame."""

from collections.abc import Sequence
from typing import Literal

from mdm import Tokenizer, UserError

from .columns import messages_in
from .tokenizers import HuggingFace

END, SEPARATOR = "<end>", "<sep>"
Style = Literal["separator", "plain", "chat", "raw"]


def tokens_before_answer(
    cutter: Tokenizer, style: Style, examples: Sequence[tuple[str, str]], prompt: str
) -> list[str]:
    if style == "chat":
        if not isinstance(cutter, HuggingFace):
            raise UserError("--task.prompt_style chat needs a Hugging Face tokenizer as --task.tokens.")
        shown = [
            turn
            for asked, answered in examples
            for turn in (*_turns(asked), {"role": "assistant", "content": answered})
        ]
        turns = _turns(prompt)
        system = [turn for turn in turns if turn["role"] == "system"]  # the prompt's own, and before the examples
        return cutter.chat(system + [turn for turn in shown + turns if turn["role"] != "system"])
    text = "".join(f"{asked}\n{answered}\n\n" for asked, answered in examples) + prompt
    if style == "separator":
        return [*cutter.split(text), SEPARATOR]
    return [
        *(cutter.opening() if isinstance(cutter, HuggingFace) else ()),
        *cutter.split(text + "\n" * (style == "plain")),
    ]


def _turns(prompt: str) -> list[dict[str, str]]:
    return messages_in(prompt) or [{"role": "user", "content": prompt}]
