"""The `History` of a decoding: each token that was written, overwritten or taken back, and when."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mdm.denoiser.scores import log_probs_of

# How much is kept. `standing` is enough for a diagnosis: it leaves out attempts that were rejected, and each
# overwrite that was itself overwritten, of which a revising decoder makes thousands.
Detail = Literal["nothing", "standing", "everything"]

_STEPS_BETWEEN_READS = 64  # reading makes a GPU wait


class Event(NamedTuple):
    """One position written, overwritten, or masked again, in which case `token` is the mask token."""

    step: int
    position: int
    token: int
    probability: float  # of the token that was written, or taken back


@dataclass
class Timeline:
    """What has happened to one problem."""

    steps: int = 0
    kept: list[Event] = field(default_factory=list)
    overwrites: dict[int, Event] = field(default_factory=dict)  # by position, one that a later event will replace

    @property
    def events(self) -> list[Event]:
        return sorted([*self.kept, *self.overwrites.values()])

    def add(self, event: Event, is_provisional: bool) -> None:
        self.overwrites.pop(event.position, None)
        if is_provisional:
            self.overwrites[event.position] = event
        else:
            self.kept.append(event)

    def extend(self, events: Sequence[Event]) -> None:
        """Adds the events of another timeline after this one's."""
        self.kept += [event._replace(step=self.steps + event.step) for event in events]
        self.steps += events[-1].step + 1 if events else 0


@dataclass(frozen=True)
class History:
    """It has a timeline for each of a state's problems. `select` gives a view, which writes into the same ones."""

    detail: Detail
    mask_token: int
    timelines: list[Timeline]
    unread: list[tuple[list[Timeline], Tensor]] = field(default_factory=list)

    @classmethod
    def of(cls, problems: int, mask_token: int, detail: Detail = "nothing") -> "History":
        return cls(detail, mask_token, [Timeline() for _ in range(problems)])

    def select(self, rows: Tensor) -> "History":
        """`rows` are indices."""
        return replace(self, timelines=[self.timelines[row] for row in rows.tolist()])

    def add(self, before: Tensor, after: Tensor, logits: Tensor, moved: Tensor | None = None) -> None:
        """Notes one step, in which the tokens went from `before` to `after`: of all problems, or those in `moved`."""
        if self.detail == "nothing":
            return
        at_stake = before.where(after == self.mask_token, after).clamp(max=self.mask_token - 1)
        counts = torch.ones_like(before) if moved is None else moved[:, None].expand_as(before)
        self.unread.append((self.timelines, torch.stack([before, after, log_probs_of(logits, at_stake).exp(), counts])))
        if len(self.unread) == _STEPS_BETWEEN_READS:
            self.read()

    def read(self) -> list[Timeline]:
        """The timelines, once the steps that wait on the device are events in them."""
        if self.unread:
            owners = [timeline for timelines, _ in self.unread for timeline in timelines]
            before, after, probabilities, counts = torch.cat([step for _, step in self.unread], dim=1).cpu().numpy()
            self.unread.clear()
            for row in counts[:, 0].nonzero()[0]:
                timeline = owners[row]
                for position in (after[row] != before[row]).nonzero()[0].tolist():
                    old, new = before[row, position], int(after[row, position])
                    is_provisional = self.detail == "standing" and self.mask_token not in (old, new)
                    timeline.add(
                        Event(timeline.steps, position, new, float(probabilities[row, position])), is_provisional
                    )
                timeline.steps += 1
        return self.timelines
