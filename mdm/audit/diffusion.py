"""A masked diffusion run as the subject of an audit. A position's activations are those at its commit."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mdm.audit.subject import Mode, Recording, Subject, add_noise, profiles
from mdm.config.building import build_denoiser
from mdm.data.held_out_batches import problem_noise
from mdm.decoding.base import Decoder, DecodingState, Move
from mdm.decoding.confidence import Confidence
from mdm.decoding.loop import Decoded, decode
from mdm.decoding.network import Network
from mdm.decoding.oracle import Oracle
from mdm.denoiser.base import Denoiser
from mdm.denoiser.scores import rank_among_masked
from mdm.evaluation.methods import method_from
from mdm.problem.batch import Batch, Inputs, encode
from mdm.problem.task import Problem
from mdm.run.loading import TrainedModel
from mdm.system.errors import UserError

_BLOCKS = 4  # passes of the concise mode


@dataclass(kw_only=True)
class _InBlocks(Oracle):
    def move(self, state: DecodingState, predict: Network) -> Move:
        move, block = super().move(state, predict), (state.maskable.sum(dim=-1, keepdim=True) / _BLOCKS).ceil()
        return replace(
            move, commit=state.masked & (rank_among_masked(self.priority(state, move.logits), state.masked) < block)
        )


class DiffusionSubject(Subject):
    def __init__(
        self, model: TrainedModel, denoiser: Denoiser, decoder: str, temperature: float | None, example: Problem
    ) -> None:
        if type(denoiser).advance is not Denoiser.advance and not denoiser.is_causal:
            raise UserError(
                f"An audit follows single passes, and {type(denoiser).__name__} carries a state between them."
            )
        self.model, self.layout, self.denoiser = model, model.layout, denoiser.eval()
        self.device = next(denoiser.parameters()).device
        self.label, self.temperature, self.example = decoder, temperature or 1.0, example
        self.decoders: dict[Mode, Decoder] = {
            "graded": method_from(decoder, model.settings.evaluation).decoder,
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
        chosen = self.decoders["graded"]

        def priority(state: DecodingState, logits: Tensor) -> Tensor:
            uniform = state.noise.uniform(f"audit order {state.step}", logits.shape[1]).clamp(min=1e-12)
            return chosen.priority(state, logits) - self.temperature * torch.log(-torch.log(uniform))

        perturbed = copy(chosen)
        perturbed.priority = priority  # type: ignore[method-assign]
        return self._record(problems, perturbed, seed)

    def answers_under_noise(self, problems: Sequence[Problem], layer: int, sigma: float, seed: int) -> list[str]:
        generator = torch.Generator(self.device).manual_seed(seed)

        def predict(inputs: Inputs) -> Tensor:
            return self.denoiser.probe(inputs, lambda at, h: add_noise(h, sigma, generator) if at == layer else h)

        batch = self._batch(problems)
        noise = problem_noise(self.layout.task, problems, self.model.settings.data.test_seed, self.device)
        return self._answers(problems, batch, decode(predict, self.decoders["graded"], batch, noise))

    def steps(self, problem: Problem) -> int:
        """The longest chain of dependencies."""
        needs, ranks = self.layout.dependencies(problem), self.layout.encode(problem).ranks

        @cache
        def depth(slot: int) -> int:
            return 1 + max(map(depth, needs[slot]), default=0)

        return max(map(depth, np.argsort(ranks).tolist()), default=0)  # in this order the recursion stays shallow

    def untrained(self, seed: int) -> Subject:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            denoiser = build_denoiser(self.model.settings, self.layout)
        return DiffusionSubject(self.model, denoiser.to(self.device), self.label, self.temperature, self.example)

    @torch.no_grad()
    def _record(self, problems: Sequence[Problem], decoder: Decoder, seed: int) -> list[Recording]:
        batch, latest = self._batch(problems), dict[int, Tensor]()
        length = self.layout.specification.length
        kept: dict[int, Tensor] = {}  # by layer, (batch, length, width)
        steps = torch.full((len(batch), length), -1, device=self.device)  # of the commits
        surprise = torch.zeros(len(batch), length, device=self.device)  # log((1 − p) / p), which does not saturate

        def remember(layer: int, hidden: Tensor) -> Tensor:
            latest[layer] = hidden
            return hidden

        def on_move(rows: Tensor, state: DecodingState, move: Move) -> None:
            row, position = (move.commit & state.maskable).nonzero(as_tuple=True)
            for layer, hidden in latest.items():
                if layer not in kept:
                    kept[layer] = hidden.new_zeros(len(batch), length, hidden.shape[-1])
                kept[layer][rows[row], position] = hidden[row, position]
            logits, tokens = move.logits[row, position], move.tokens[row, position, None]
            rivals = logits.scatter(1, tokens, -torch.inf).logsumexp(dim=1)
            steps[rows[row], position], surprise[rows[row], position] = (
                state.step,
                rivals - logits.gather(1, tokens)[:, 0],
            )

        noise = problem_noise(self.layout.task, problems, seed, self.device)
        decoded = decode(lambda inputs: self.denoiser.probe(inputs, remember), decoder, batch, noise, on_move=on_move)
        recordings = []
        for row, (problem, answer) in enumerate(zip(problems, self._answers(problems, batch, decoded), strict=True)):
            present = steps[row] >= 0
            if not present.any():
                raise UserError(f"The decoder wrote nothing for problem {problem.prompt!r}, so it cannot be audited.")
            layers = torch.stack([kept[layer][row] for layer in range(self.layers + 1)])
            recordings.append(
                Recording(
                    answer=answer,
                    text=answer,
                    path=(problem.prompt, answer, *steps[row].tolist()),
                    confidence=(-surprise[row, present].max().cpu().double()).sigmoid().item(),
                    vectors=layers[1:].float().cpu().numpy(),
                    present=present.cpu().numpy(),
                    **profiles([layers[:, present]], self.denoiser.read_out)[0],
                )
            )
        return recordings

    def _batch(self, problems: Sequence[Problem]) -> Batch:
        return encode(self.layout, problems).to(self.device).select(slice(None))

    def _answers(self, problems: Sequence[Problem], batch: Batch, decoded: Decoded) -> list[str]:
        written = zip(problems, decoded.tokens.cpu(), batch.maskable.cpu(), strict=True)
        return [self.layout.decode(problem.prompt, tokens[slots].tolist()) for problem, tokens, slots in written]

    @torch.no_grad()
    def _count_layers(self) -> int:
        batch, seen = self._batch([self.example]), [0]

        def note(layer: int, hidden: Tensor) -> Tensor:
            seen.append(layer)
            return hidden

        self.denoiser.probe(batch.inputs(batch.maskable), note)
        return max(seen)
