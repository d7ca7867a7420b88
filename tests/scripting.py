"""Decoding with a function in place of a network, so that a test knows every logit."""

from types import SimpleNamespace
from typing import NamedTuple

import torch
from tiny import batch_of, noise_for

import mdm
from mdm.decoding.history import History
from mdm.denoiser.calling import Predictor


class Function(mdm.Denoiser):
    def __init__(self, predict):
        super().__init__(SimpleNamespace(endings=[0], fillers=[]))
        self.predict = predict

    def forward(self, inputs, window):
        return self.predict(inputs)[:, window]


class Outcome(NamedTuple):
    tokens: torch.Tensor
    out_of_budget: torch.Tensor
    passes: torch.Tensor
    trajectories: list


@torch.no_grad()
def decode(predict, decoder, batch, noise, detail="nothing"):
    """`predict` is a denoiser, or a function from inputs to logits."""
    denoiser = predict if isinstance(predict, mdm.Denoiser) else Function(predict)
    decoder, history = decoder.fitted_to({"feedback": "samples"}), History.of(len(batch), batch.mask_token, detail)
    ranks = batch.ranks if decoder.needs_ranks else None
    state = mdm.DecodingState(
        batch.inputs(batch.maskable), batch.maskable, batch.maskable, ranks, noise, 0, batch.mask_token
    )
    network = mdm.Network.of(Predictor(denoiser, slice(None)), state)
    decoded = decoder.decode(state, network, history)
    return Outcome(*decoded, network.passes, [timeline.events for timeline in history.read()])


def scripted(logits):
    logits = torch.as_tensor(logits, dtype=torch.float32)
    return lambda inputs: logits.expand(len(inputs.tokens), -1, -1)


def order_of(decoder, logits, **batch):
    """The positions committed at each pass."""
    tokens = [[0] * len(logits)]
    events = decode(scripted(logits), decoder, batch_of(tokens, **batch), noise_for(1), "everything").trajectories[0]
    return [[event.position for event in events if event.step == step] for step in range(events[-1].step + 1)]
