"""A masked diffusion run as the subject of an audit.

A position's activations are those of a pass over the answer as it stood when the position was last written.
For a denoiser with a carry, that is the very pass which wrote it, or under a remedy or a search a fresh one.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from mdm.config.building import build_part
from mdm.decoding.base import Decoder
from mdm.decoding.confidence import Confidence
from mdm.decoding.network import Network
from mdm.decoding.oracle import Oracle
from mdm.decoding.state import DecodingState, Move
from mdm.denoiser.base import Carry, Denoiser, Visit, device_of
from mdm.denoiser.scores import rank_among_masked
from mdm.evaluation.solution import Solution
from mdm.evaluation.solving import solve
from mdm.problem.batch import Batch, Inputs, encode
from mdm.problem.task import Problem
from mdm.run.experiment import Experiment
from mdm.system import UserError

from .subject import Mode, Recording, Subject, add_noise, profiles

_BLOCKS = 4  # passes of the concise mode


@dataclass(kw_only=True)
class _InBlocks(Oracle):
    def move(self, state: DecodingState, predict: Network) -> Move:
        move, block = super().move(state, predict), (state.maskable.sum(dim=-1, keepdim=True) / _BLOCKS).ceil()
        return replace(
            move, commit=state.masked & (rank_among_masked(self.priority(state, move.logits), state.masked) < block)
        )


class _Probed(Denoiser):
    """A denoiser whose every pass goes through `probe`."""

    def __init__(self, denoiser: Denoiser, visit: Visit = lambda _, hidden: hidden) -> None:
        super().__init__(denoiser.specification)
        self.inner, self.visit = denoiser, visit
        vars(self)["add_hint"] = denoiser.add_hint
        self.passes: list[tuple[Inputs, Carry]] = []  # those that went on from a carry

    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        return self.inner.probe(inputs, self.visit)[:, window]

    def advance(self, inputs: Inputs, carry: Carry) -> tuple[Tensor, Carry]:
        self.passes.append((inputs, carry))
        return self.inner.probe_from(inputs, carry, self.visit)

    @property
    def has_carry(self) -> bool:
        return self.inner.has_carry and not self.inner.is_causal  # a cache changes no logit


class DiffusionSubject(Subject):
    def __init__(
        self, model: Experiment, denoiser: Denoiser, decoder: str, temperature: float | None, example: Problem
    ) -> None:
        self.model, self.layout, self.denoiser = model, model.layout, denoiser.eval()
        self.device = device_of(denoiser)
        self.label, self.temperature, self.example = decoder, temperature or 1.0, example
        self.decoders: dict[Mode, Decoder] = {
            "graded": model.methods.one(decoder).decoder,
            "implicit": Confidence(threshold=0.0),
            "concise": _InBlocks(),
            "explicit": Oracle(),
        }
        self.layers = self._count_layers()
        settings = model.settings
        self.description = {
            "name": f"{settings.preset}, {settings.masking.name}, seed {settings.seed}",
            "kind": "masked diffusion model",
            "task": settings.task.name,
            "run_id": model.record["run_id"],
            "step": model.step,
            "weights": model.weights,
            "decoder": decoder,
            "parameters": sum(map(torch.numel, denoiser.parameters())),
        }

    def answer(self, problems: Sequence[Problem], mode: Mode) -> list[Recording]:
        return self._record(problems, self.decoders[mode], self.model.settings.data.test_seed)

    def independent_run(self, problems: Sequence[Problem], seed: int) -> list[Recording]:
        perturbed = deepcopy(self.decoders["graded"])
        unperturbed = perturbed.writer.priority

        def priority(state: DecodingState, logits: Tensor) -> Tensor:
            uniform = state.noise.uniform(f"audit order {state.step}", logits.shape[1]).clamp(min=1e-12)
            return unperturbed(state, logits) - self.temperature * torch.log(-torch.log(uniform))

        perturbed.writer.priority = priority  # type: ignore[method-assign]
        return self._record(problems, perturbed, seed)

    def answers_under_noise(self, problems: Sequence[Problem], layer: int, sigma: float, seed: int) -> list[str]:
        generator = torch.Generator(self.device).manual_seed(seed)
        noisy = _Probed(
            self.denoiser, lambda at, hidden: add_noise(hidden, sigma, generator) if at == layer else hidden
        )
        solutions = solve(
            noisy, self.layout, problems, self.decoders["graded"], seed=self.model.settings.data.test_seed
        )
        return [solution.answer for solution in solutions]

    def steps(self, problem: Problem) -> int:
        """The longest chain of dependencies."""
        needs, ranks = self.layout.dependencies(problem), self.layout.encode(problem).ranks

        @cache
        def depth(slot: int) -> int:
            return 1 + max(map(depth, needs[slot]), default=0)

        return max(map(depth, np.argsort(ranks).tolist()), default=0)  # in this order the recursion stays shallow

    def untrained(self, seed: int) -> Subject:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            denoiser = build_part("denoiser", self.model.settings.denoiser, self.layout.specification)
            denoiser.expects_candidates = self.denoiser.expects_candidates
            if denoiser.freezing_option:  # it is pretrained
                for matrix in (weight for weight in denoiser.parameters() if weight.ndim > 1):
                    torch.nn.init.normal_(matrix, std=0.02)
        return DiffusionSubject(self.model, denoiser.to(self.device), self.label, self.temperature, self.example)

    @torch.no_grad()
    def _record(self, problems: Sequence[Problem], decoder: Decoder, seed: int) -> list[Recording]:
        probed = _Probed(self.denoiser)
        if probed.has_carry and len(problems) > 1:  # alone, a problem's moves are its denoiser's passes
            return [recording for problem in problems for recording in self._record([problem], decoder, seed)]
        solutions = solve(probed, self.layout, problems, decoder, seed=seed, detail="everything")
        passes = probed.passes if decoder.writer is decoder and len(probed.passes) >= solutions[0].passes else []
        return [self._recording(*pair, passes) for pair in zip(problems, solutions, strict=True)]

    def _recording(self, problem: Problem, solution: Solution, passes: Sequence[tuple[Inputs, Carry]]) -> Recording:
        """Passes once more over the states in which the tokens that stand were written."""
        batch, ids = self._batch([problem]), self.layout.token_ids
        columns, tokens = batch.maskable[0].nonzero()[:, 0].tolist(), batch.inputs(batch.maskable).tokens[0].tolist()
        states: dict[int, list[int]] = {}  # by move, the tokens before it
        moves: dict[int, int] = {}  # by column, the move that wrote it last
        for step in solution.steps:
            column = columns[step.position]
            states.setdefault(step.step, list(tokens))[column] = batch.mask_token
            tokens[column], moves[column] = ids[step.token], step.step
        written = [column for column in columns if tokens[column] != batch.mask_token]
        if not written:
            raise UserError(f"The decoder wrote nothing for problem {problem.prompt!r}, so it cannot be audited.")

        needed, layers = sorted({moves[column] for column in written}), []
        rows = [needed.index(moves[column]) for column in written]

        def remember(layer: int, hidden: Tensor) -> Tensor:
            layers.append(hidden[rows, written])
            return hidden

        shown = batch.tokens.new_tensor([states[move] for move in needed])
        inputs = batch.inputs(batch.maskable).select(torch.zeros_like(shown[:, 0]))._replace(tokens=shown)
        if passes:
            inputs, carry = _stacked([passes[move] for move in needed])
            logits = self.denoiser.probe_from(inputs, carry, remember)[0][rows, written]
        else:
            logits = self.denoiser.probe(inputs, remember)[rows, written]
        own = shown.new_tensor(tokens)[written, None]
        # log((1 − p) / p), which does not saturate
        surprise = logits.scatter(1, own, -torch.inf).logsumexp(dim=1) - logits.gather(1, own)[:, 0]
        activations, length = torch.stack(layers), self.layout.specification.length  # (layers, written, width)
        places = written
        if self.denoiser.freezing_option:  # a pretrained model's prompts may take thousands of positions
            places, length = list(map(columns.index, written)), self.layout.task.answer_length
        vectors = np.zeros((self.layers, length, activations.shape[-1]), np.float32)
        vectors[:, places] = activations[1:].float().cpu().numpy()
        return Recording(
            answer=solution.answer,
            text=solution.answer,
            path=(problem.prompt, solution.answer, *(moves[column] for column in written)),
            confidence=(-surprise.max().cpu().double()).sigmoid().item(),
            vectors=vectors,
            present=np.isin(np.arange(length), places),
            **profiles([activations], self.denoiser.read_out)[0],
        )

    def _batch(self, problems: Sequence[Problem]) -> Batch:
        return encode(self.layout, problems).to(self.device).select(slice(None))

    @torch.no_grad()
    def _count_layers(self) -> int:
        batch, seen = self._batch([self.example]), [0]

        def note(layer: int, hidden: Tensor) -> Tensor:
            seen.append(layer)
            return hidden

        self.denoiser.probe(batch.inputs(batch.maskable), note)
        return max(seen)


def _stacked(passes: Sequence[tuple[Inputs, Carry]]) -> tuple[Inputs, Carry]:
    """Passes of one row each, as one batch. The first has no carry, which means the same as zeros."""
    inputs, carries = zip(*passes, strict=True)
    names = [name for name, value in vars(inputs[0]).items() if isinstance(value, Tensor)]
    together = inputs[0]._replace(**{name: torch.cat([getattr(each, name) for each in inputs]) for name in names})
    if carries[-1] is None:
        return together, None
    zeros = tree_map(torch.zeros_like, carries[-1])
    return together, tree_map(lambda *rows: torch.cat(rows), *(zeros if each is None else each for each in carries))
