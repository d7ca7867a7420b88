"""The `History` of a decoding: each token that was written, overwritten or taken back, and when."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from torch import Tensor

# How much is kept. `standing` is enough for a diagnosis: it leaves out attempts that were rejected, and each
# overwrite that was itself overwritten, of which a revising decoder makes thousands.
Detail = Literal["nothing", "standing", "everything"]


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

    @classmethod
    def of(cls, problems: int, mask_token: int, detail: Detail = "nothing") -> "History":
        return cls(detail, mask_token, [Timeline() for _ in range(problems)])

    def select(self, rows: Tensor) -> "History":
        """`rows` are indices."""
        return replace(self, timelines=[self.timelines[row] for row in rows.tolist()])

    def add(self, before: Tensor, after: Tensor, logits: Tensor) -> None:
        """Notes one step, in which the tokens went from `before` to `after`."""
        if self.detail == "nothing":
            return
        rows, positions = (after != before).nonzero(as_tuple=True)
        old, new = before[rows, positions], after[rows, positions]
        at_stake = old.where(new == self.mask_token, new)
        probabilities = logits[rows, positions].softmax(dim=-1).gather(-1, at_stake[:, None])[:, 0]
        may_be_replaced = (old != self.mask_token) & (new != self.mask_token) & (self.detail == "standing")
        columns = (column.tolist() for column in (rows, may_be_replaced, positions, new, probabilities))
        for row, is_provisional, position, token, probability in zip(*columns, strict=True):
            timeline = self.timelines[row]
            event = Event(timeline.steps, position, token, probability)
            timeline.overwrites.pop(position, None)
            if is_provisional:
                timeline.overwrites[position] = event
            else:
                timeline.kept.append(event)
        for timeline in self.timelines:
            timeline.steps += 1
