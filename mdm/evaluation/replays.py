"""A few problems decoded again and drawn move by move, so that a report can replay them without the model.

A picture is rows of [text, unit] cells. A frame holds only the rows that differ from the one before.
"""

from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Any

from mdm.data.held_out import HeldOut
from mdm.data.held_out_batches import problem_noise
from mdm.decoding.loop import decode, predictor_for
from mdm.decoding.oracle import ranked_for
from mdm.denoiser.base import Denoiser
from mdm.evaluation.evaluator import Evaluator
from mdm.evaluation.methods import Method
from mdm.evaluation.schemas import Replay, ReplayedDecoding, ReplayFrame
from mdm.evaluation.trace import Trace, traces_of
from mdm.problem.batch import encode
from mdm.problem.drawing import HIDDEN, Drawing


def replays(
    evaluator: Evaluator, denoiser: Denoiser, held_out: HeldOut, ids: Sequence[int], methods: Sequence[Method]
) -> list[Replay]:
    layout, device = evaluator.layout, evaluator.cluster.device
    problems = [held_out.problems[index] for index in ids]
    batch = encode(layout, problems).to(device).select(slice(None))
    noise = problem_noise(layout.task, problems, evaluator.seed, device)
    decodings = []
    for method in methods:
        ranked = ranked_for(method.decoder, layout, problems, batch)
        decoded = decode(predictor_for(method.decoder, denoiser, batch), method.decoder, ranked, noise, record=True)
        traces = traces_of(layout, problems, batch, decoded)
        decodings.append([_decoding(method.label, trace) for trace in traces])
    return [
        {
            "id": index,
            "problem": problem.prompt,
            "difficulty": problem.difficulty,
            "stratum": held_out.labels[index],
            "reference": _picture(layout.task.draw(problem.prompt, layout.task.units(problem))),
            "decodings": list(of_problem),
        }
        for index, problem, *of_problem in zip(ids, problems, *decodings, strict=True)
    ]


def _decoding(decoder: str, trace: Trace) -> ReplayedDecoding:
    layout, prompt = trace.layout, trace.problem.prompt
    solved = bool(layout.task.verify(trace.problem, layout.task.join(prompt, trace.units)))
    first = None if solved else trace.first_wrong()
    frames: list[ReplayFrame] = []
    units: list[str] = []
    picture: list[list[Any]] = []

    def add(step: int, events: list[list[Any]], written: list[str]) -> None:
        nonlocal units, picture
        old_units, old_picture = units, picture
        units = layout.read(prompt, written)
        picture = _picture(layout.task.draw(prompt, units))
        changed = [unit for unit, (a, b) in enumerate(zip_longest(old_units, units)) if a != b] if events else []
        rows = {index: row for index, row in enumerate(picture) if old_picture[index : index + 1] != [row]}
        frames.append({"step": step, "events": events, "changed": changed, "height": len(picture), "rows": rows})

    add(-1, [], [HIDDEN] * len(trace.ranks))
    for events, written in trace.states():
        add(events[0].step, [[e.position, written[e.position], round(e.probability, 5)] for e in events], written)
    first_wrong = None
    if first is not None:
        first_wrong = first.as_record()
        first_wrong["unit"] = trace.unit_of(first.position)
    return {"decoder": decoder, "solved": solved, "first_wrong": first_wrong, "frames": frames}


def _picture(drawing: Drawing) -> list[list[Any]]:
    """Neighbouring cells of the prompt are joined."""
    return [
        [["".join(cell.text for cell in cells), unit] for unit, cells in groupby(row, lambda cell: cell.unit)]
        for row in drawing.rows
    ]
