"""A few problems decoded again and drawn move by move, so that a report can replay them without the model.

A picture is rows of [text, unit] cells. A frame holds only the rows that differ from the one before.
"""

from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Any

from mdm.data.held_out import HeldOut
from mdm.denoiser.base import Denoiser
from mdm.problem.drawing import Drawing
from mdm.system import AnyDict

from .evaluator import Evaluator
from .methods import Method
from .solution import Solution
from .solving import solve


def replays(
    evaluator: Evaluator, denoiser: Denoiser, held_out: HeldOut, ids: Sequence[int], methods: Sequence[Method]
) -> list[AnyDict]:
    layout, problems = evaluator.layout, [held_out.problems[index] for index in ids]
    decodings = []
    for method in methods:
        solutions = solve(denoiser, layout, problems, method.decoder, seed=evaluator.seed, detail="everything")
        verdicts = (held_out.accepts(layout.task, p, each.answer) for p, each in zip(problems, solutions, strict=True))
        decodings.append([_decoding(method.label, *pair) for pair in zip(solutions, verdicts, strict=True)])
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


def _decoding(decoder: str, solution: Solution, solved: bool) -> AnyDict:
    layout, prompt = solution.layout, solution.prompt
    frames: list[AnyDict] = []
    units: list[str] = []
    picture: list[list[Any]] = []
    for steps, written in solution.states():
        old_units, old_picture = units, picture
        units = layout.read(prompt, written)
        picture = _picture(layout.task.draw(prompt, units))
        frames.append(
            {
                "step": steps[0].step if steps else -1,
                "events": [[step.position, written[step.position], round(step.probability, 5)] for step in steps],
                "changed": [unit for unit, (a, b) in enumerate(zip_longest(old_units, units)) if steps and a != b],
                "height": len(picture),
                "rows": {index: row for index, row in enumerate(picture) if old_picture[index : index + 1] != [row]},
            }
        )
    first_wrong = None
    if not solved and (first := solution.first_wrong):
        first_wrong = first._asdict()
        first_wrong["unit"] = solution.unit_of(first.position)
    return {"decoder": decoder, "solved": solved, "first_wrong": first_wrong, "frames": frames}


def _picture(drawing: Drawing) -> list[list[Any]]:
    """Neighbouring cells of the prompt are joined."""
    return [
        [["".join(cell.text for cell in cells), unit] for unit, cells in groupby(row, lambda cell: cell.unit)]
        for row in drawing.rows
    ]
