"""Which problems an audit measures, and which calibrate its measures: a run's, or a file's in GSM8K's form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from pathlib import Path

from mdm.config import registry
from mdm.data.held_out import HeldOut
from mdm.data.splits import stream
from mdm.problem.strata import strata_from
from mdm.problem.task import Problem, Task
from mdm.run.experiment import Experiment
from mdm.system import UserError
from mdm.tables.reader import read_problems

from .options import Options


@dataclass(frozen=True)
class AuditProblems:
    task: Task
    held_out: HeldOut
    ids: Sequence[int]  # those to audit. Some stages take only the first few, so they come in no telling order.
    seen_ids: Sequence[int]  # the model was trained on these, so they are summed up apart
    validation: Sequence[Problem]


def first_problems(
    task: Task, held_out: HeldOut, order: Sequence[int], options: Options, validation: Sequence[Problem] = ()
) -> AuditProblems:
    """The first `limit` problems in that order. Without `validation`, the next ones calibrate."""
    unseen = [index for index in order if not held_out.is_seen(index)]
    seen = [index for index in order if held_out.is_seen(index)]
    if not unseen:
        raise UserError(
            f"All {len(seen):,} problems ({held_out.source}) were in the training set, so an audit would measure "
            "only memory. Pass others as --data."
        )
    ids = unseen[: options.limit]
    if not validation:
        spare = unseen[len(ids) :]
        if len(spare) < 2:
            spare = unseen
            held_out.notes.append(
                "No problems are left beyond --limit, so the audited ones also calibrate the measures."
            )
        validation = [held_out.problems[index] for index in spare[: options.calibration]]
    return AuditProblems(task, held_out, ids, seen[: options.limit], validation)


def problems_of_run(model: Experiment, test_set: HeldOut, options: Options) -> AuditProblems:
    """A seeded sample of the test set, and the run's own kind of validation problems."""
    task, natural = model.layout.task, {"validation_size": options.calibration, "stratum_size": 0, "percentiles": None}
    held_out, data = test_set.marked(task, model.seen), model.settings.data.model_copy(update=natural)
    held_out.notes = model.notes_on(held_out)
    if not task.can("order"):
        held_out.notes.append("The task has no oracle order, so the explicit mode is by confidence, and s is 1.")
    if data.test_file and not Path(data.test_file).exists():
        data.test_file = None
    for file in filterfalse(Path.exists, map(Path, data.train_files)):
        held_out.notes.append(f"The training file {file.name} is gone, so other problems calibrate.")
        data.train_file = None
    has_own = task.can("generate") or (data.train_file and model.settings.data.validation_size)
    validation = model.problem_sets(data).validation.problems if has_own else ()
    order = stream(options.seed, "audit sample").permutation(len(held_out.problems)).tolist()
    return first_problems(task, held_out, order, options, validation)


STRATA = strata_from([1, 4, 5, 6])  # by the lines of the solution


@cache
def _task() -> Task:
    return registry.build("task", "text", {"scoring": "math", "stop": ["\n\nQuestion"]})


def final_answer(reply: str) -> str:
    """Its final value, as the task text reads it with --task.scoring math. A reply without one stands for itself."""
    return str(_task().final_value(reply) or reply)


def read_word_problems(path: Path, options: Options, skip_invalid: bool, encoding: str | None = None) -> AuditProblems:
    reader = registry.build("task", "text", {"answer_pattern": r"#### *(-?[0-9.,]+)", "ignore_columns": ["*"]})
    file = read_problems(reader, path, encoding=encoding, skip_invalid=skip_invalid)
    file.difficulties[:] = steps = [sum(map(bool, map(str.strip, each.answer.splitlines()))) for each in file.problems]
    file.problems = [
        Problem(each.prompt.strip(), reader.final_value(each.answer) or each.answer, count)
        for each, count in zip(file.problems, steps, strict=True)
    ]
    held_out = HeldOut.of_file(_task(), file, path.name, STRATA)
    return first_problems(_task(), held_out, range(len(held_out.problems)), options)
