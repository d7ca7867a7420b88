"""Train masked diffusion models on reasoning tasks, and find out whether they reason.

The names in `__all__`, and `mdm.testing`, are the public interface. They load on first use, because
importing torch takes seconds and `mdm --help` should not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdm.api import evaluate, load_run, train
    from mdm.config.registry import register
    from mdm.decoding.base import Decoder, DecodingState, Move
    from mdm.denoiser.base import Denoiser
    from mdm.masking.base import Masking, TrainingState, TrainingStep
    from mdm.problem.batch import Batch, Inputs
    from mdm.problem.drawing import Cell, Drawing
    from mdm.problem.layout import Axis, Frame, Layout, Specification
    from mdm.problem.noise import Noise
    from mdm.problem.records import Line
    from mdm.problem.strata import Stratum
    from mdm.problem.task import Problem, Symmetry, Task
    from mdm.run.loading import Run
    from mdm.system.errors import InvalidProblem, RunFailure, UserError

__all__ = [
    "Axis",
    "Batch",
    "Cell",
    "Decoder",
    "DecodingState",
    "Denoiser",
    "Drawing",
    "Frame",
    "Inputs",
    "InvalidProblem",
    "Layout",
    "Line",
    "Masking",
    "Move",
    "Noise",
    "Problem",
    "Run",
    "RunFailure",
    "Specification",
    "Stratum",
    "Symmetry",
    "Task",
    "TrainingState",
    "TrainingStep",
    "UserError",
    "evaluate",
    "load_run",
    "register",
    "train",
]

_MODULES = {
    "api": ("evaluate", "load_run", "train"),
    "problem.batch": ("Batch", "Inputs"),
    "decoding.base": ("Decoder", "DecodingState", "Move"),
    "denoiser.base": ("Denoiser",),
    "problem.drawing": ("Cell", "Drawing"),
    "system.errors": ("InvalidProblem", "RunFailure", "UserError"),
    "problem.layout": ("Axis", "Frame", "Layout", "Specification"),
    "masking.base": ("Masking", "TrainingState", "TrainingStep"),
    "problem.noise": ("Noise",),
    "problem.records": ("Line",),
    "config.registry": ("register",),
    "run.loading": ("Run",),
    "problem.strata": ("Stratum",),
    "problem.task": ("Problem", "Symmetry", "Task"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"mdm.{module}"), name)
    raise AttributeError(f"module 'mdm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
