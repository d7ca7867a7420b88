"""The `History` of a decoding: each token that was written, overwritten or taken back, and when."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from torch import Tensor

from mdm.denoiser.scores import log_probs_of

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
    unread: list[tuple[list[Timeline], Tensor, Tensor, Tensor, Tensor]] = field(default_factory=list)

    @classmethod
    def of(cls, problems: int, mask_token: int, detail: Detail = "nothing") -> "History":
        return cls(detail, mask_token, [Timeline() for _ in range(problems)])

    def select(self, rows: Tensor) -> "History":
        """`rows` are indices."""
        return replace(self, timelines=[self.timelines[row] for row in rows.tolist()])

    def add(self, before: Tensor, after: Tensor, logits: Tensor, moved: Tensor | None = None) -> None:
        """Notes one step, in which the tokens went from `before` to `after`.

        With `moved`, it is a step only of those problems, and waits on the device for `read_from_device`.
        """
        if moved is None:
            self.add(before, after, logits, before.new_ones(len(before)))
            self.read_from_device()
        elif self.detail != "nothing":
            at_stake = before.where(after == self.mask_token, after).clamp(max=self.mask_token - 1)
            self.unread.append((self.timelines, before, after, log_probs_of(logits, at_stake).exp(), moved))

    def read_from_device(self) -> None:
        """Turns the steps that have been noted into events."""
        for timelines, *tensors in self.unread:
            before, after, probabilities, moved = (tensor.cpu() for tensor in tensors)
            rows, positions = (after != before).nonzero(as_tuple=True)
            old, new = before[rows, positions], after[rows, positions]
            may_be_replaced = (old != self.mask_token) & (new != self.mask_token) & (self.detail == "standing")
            columns = (rows, may_be_replaced, positions, new, probabilities[rows, positions])
            for row, is_provisional, *event in zip(*(column.tolist() for column in columns), strict=True):
                timelines[row].add(Event(timelines[row].steps, *event), is_provisional)
            for timeline, has_moved in zip(timelines, moved.tolist(), strict=True):
                timeline.steps += has_moved
        self.unread.clear()
