"""A Hugging Face causal model as the subject of an audit. No code from the model's repository is ever run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mdm.denoiser.base import Visit, blocks_of
from mdm.problem.task import Problem
from mdm.system import UserError, quote, warn
from mdm.system.cluster import explaining_failures
from mdm.system.hub import loading, require_all_weights

from .lens import ignores_padding, lens_of
from .options import Options
from .problems import final_answer
from .subject import REASONING, Mode, Recording, Subject, add_noise, profiles

_STEP_BY_STEP = "Solve this step by step. End with: The answer is <number>."
_INSTRUCTIONS: dict[Mode, str] = {
    "graded": _STEP_BY_STEP,
    "implicit": "Reply with the final number alone, and no working.",
    "concise": "Solve this in two short lines. End with: The answer is <number>.",
    "explicit": _STEP_BY_STEP,
}
_MOST_TOKENS = {"implicit": 16, "concise": 96}
_CONTROL_TOKENS = 32  # an untrained model never stops by itself


class LanguageSubject(Subject):
    graded_is_explicit = True

    def __init__(self, name: str, model: Any, tokenizer: Any, options: Options) -> None:
        self.model, self.tokenizer, self.options = model.eval(), tokenizer, options
        self.blocks = blocks_of(model.get_decoder())
        self.layers = len(self.blocks)
        ends = model.generation_config.eos_token_id
        self.ends = sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
        model.generation_config = type(model.generation_config)()  # its own may sample, or punish repetition
        sample = tokenizer("What is 12 + 30?", return_tensors="pt").input_ids.to(model.device)
        self.lens = lens_of(name, model, self.blocks, sample)
        self.takes_batches = ignores_padding(model, sample, tokenizer.pad_token_id)
        self.description = {
            "name": Path(name).name if Path(name).is_absolute() else name,
            "kind": "causal language model",
            "parameters": sum(map(torch.numel, model.parameters())),
            "checksum": f"{sum(weight.detach().float().abs().mean().item() for weight in model.parameters()):.6g}",
            "chat_template": bool(tokenizer.chat_template),
            "instructions": {mode: text for mode, text in _INSTRUCTIONS.items() if mode != "graded"},
        }

    def check(self, problems: Sequence[Problem]) -> None:
        room = getattr(self.model.config, "max_position_embeddings", None)
        if not room:
            return
        for problem in problems:
            length = max(self._encode([problem], mode).input_ids.shape[1] for mode in REASONING)
            if length + self.options.max_new_tokens > room:
                raise UserError(
                    f"The question {quote(problem.prompt)} takes {length:,} tokens, and the model holds {room:,} with "
                    "its answer. Lower --max-new-tokens, or leave the question out."
                )

    def answer(self, problems: Sequence[Problem], mode: Mode) -> list[Recording]:
        return self._record(problems, mode, do_sample=False)

    def independent_run(self, problems: Sequence[Problem], seed: int) -> list[Recording]:
        torch.manual_seed(seed)
        return self._record(problems, "graded", do_sample=True, temperature=self.options.temperature or 0.7, top_k=0)

    def answers_under_noise(self, problems: Sequence[Problem], layer: int, sigma: float, seed: int) -> list[str]:
        generator = torch.Generator(self.model.device).manual_seed(seed)
        with self._visiting(lambda at, hidden: add_noise(hidden, sigma, generator) if at == layer else hidden):
            replies = self._generate(problems, "graded", do_sample=False)
        return [final_answer(self._text(reply)) for reply in replies]

    def steps(self, problem: Problem) -> int:
        return int(problem.difficulty)

    def untrained(self, seed: int) -> Subject:
        from transformers import AutoModelForCausalLM

        torch.manual_seed(seed)
        device = self.model.device
        self.model.cpu()  # a GPU may not hold both
        with device:
            model = AutoModelForCausalLM.from_config(self.model.config, dtype=self.model.dtype, trust_remote_code=False)
        brief = self.options.model_copy(update={"max_new_tokens": min(self.options.max_new_tokens, _CONTROL_TOKENS)})
        return LanguageSubject("untrained", model, self.tokenizer, brief)

    @torch.no_grad()
    def _record(self, problems: Sequence[Problem], mode: Mode, **sampling: Any) -> list[Recording]:
        """A token's activations are those of the position that predicts it."""
        if len(problems) > 1 and not self.takes_batches:
            return [recording for problem in problems for recording in self._record([problem], mode, **sampling)]
        seen: list[list[Tensor]] = [[] for _ in range(self.layers + 1)]  # by layer and step: (batch, width)
        top: list[Tensor] = []  # by step, the probability of the likeliest token

        def remember(layer: int, hidden: Tensor) -> Tensor:
            seen[layer].append(hidden[:, -1].clone())
            return hidden

        def note_confidence(module: nn.Module, inputs: Any, output: Any) -> None:
            top.append(output.logits[:, -1].float().softmax(dim=-1).amax(dim=-1))

        with self._visiting(remember), self.model.register_forward_hook(note_confidence):
            replies = self._generate(problems, mode, **sampling)
        layers, confidences = [torch.stack(steps, dim=1) for steps in seen], torch.stack(top, dim=1)
        streams = [torch.stack([layer[row, : len(reply)] for layer in layers]) for row, reply in enumerate(replies)]
        profiled = profiles(streams, None if sampling["do_sample"] else self.lens)
        recordings = []
        for row, (problem, reply) in enumerate(zip(problems, replies, strict=True)):
            text = self._text(reply)
            recordings.append(
                Recording(
                    answer=final_answer(text),
                    text=text,
                    path=(problem.prompt, *reply),
                    confidence=confidences[row, : len(reply)].min().item(),
                    vectors=streams[row][1:].float().mean(dim=1, keepdim=True).cpu().numpy(),
                    present=np.ones(1, bool),
                    cut_off=reply[-1] not in self.ends,
                    **profiled[row],
                )
            )
        return recordings

    def _generate(self, problems: Sequence[Problem], mode: Mode, **sampling: Any) -> list[list[int]]:
        """Each reply's tokens, with the one that ends it."""
        if len(problems) > 1 and not self.takes_batches:
            return [reply for problem in problems for reply in self._generate([problem], mode, **sampling)]
        inputs, most = self._encode(problems, mode), self.options.max_new_tokens
        output = self.model.generate(
            input_ids=inputs.input_ids.to(self.model.device),
            attention_mask=inputs.attention_mask.to(self.model.device),
            max_new_tokens=min(most, _MOST_TOKENS.get(mode, most)),
            eos_token_id=self.ends or None,
            pad_token_id=self.tokenizer.pad_token_id,
            **sampling,
        )
        replies = output[:, inputs.input_ids.shape[1] :].tolist()
        return [reply[: next((i + 1 for i, t in enumerate(reply) if t in self.ends), None)] for reply in replies]

    def _encode(self, problems: Sequence[Problem], mode: Mode) -> Any:
        prompts = [self._prompt(f"{problem.prompt}\n\n{_INSTRUCTIONS[mode]}") for problem in problems]
        plain = not self.tokenizer.chat_template  # a template writes the special tokens itself
        return self.tokenizer(prompts, padding=True, padding_side="left", add_special_tokens=plain, return_tensors="pt")

    def _prompt(self, message: str) -> str:
        if not self.tokenizer.chat_template:
            return f"{message}\n"
        chat = [{"role": "user", "content": message}]
        return self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)

    def _text(self, reply: list[int]) -> str:
        return self.tokenizer.decode(reply, skip_special_tokens=True)

    @contextmanager
    def _visiting(self, visit: Visit) -> Iterator[None]:
        """As `Denoiser.probe` does: layer 0 is the input of the first block, which is only read."""

        def before(module: nn.Module, args: Any, kwargs: Any) -> None:
            visit(0, args[0] if args else kwargs["hidden_states"])

        def after(layer: int) -> Callable[..., Any]:
            return lambda _, __, out: (visit(layer, out[0]), *out[1:]) if isinstance(out, tuple) else visit(layer, out)

        with ExitStack() as hooks:
            hooks.enter_context(self.blocks[0].register_forward_pre_hook(before, with_kwargs=True))
            for layer, block in enumerate(self.blocks, 1):
                hooks.enter_context(block.register_forward_hook(after(layer)))
            yield


def load_subject(name: str, options: Options, device: torch.device) -> LanguageSubject:
    if not Path(name).is_dir() and (name.startswith((".", "/", "~")) or Path(name).exists()):
        raise UserError(f"--model {name}: there is no such folder.")
    with loading(name, "Hugging Face causal model", about_own_code="an audit never runs") as transformers:
        dtype, loader = "auto" if device.type == "cuda" else torch.float32, transformers.AutoModelForCausalLM
        model, info = loader.from_pretrained(name, dtype=dtype, trust_remote_code=False, output_loading_info=True)
        require_all_weights(info)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not tokenizer.encode("1", add_special_tokens=False) or (tokenizer.pad_token or tokenizer.eos_token) is None:
        raise UserError(f"{quote(name, 200)} has no tokenizer with a padding or an end token.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if not tokenizer.chat_template:
        warn(f"{name} has no chat template, so it is given the questions as plain text.")
    with explaining_failures("the size of the model, or pass --device cpu"):
        return LanguageSubject(name, model.to(device), tokenizer, options)
