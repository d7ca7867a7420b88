"""Train masked diffusion models on reasoning tasks, and find out whether they reason.

The names in `__all__`, and `mdm.testing`, are the public interface. They load on first use, because
importing torch takes seconds and `mdm --help` should not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdm.api import evaluate, load_run, train
    from mdm.batch import Batch, Inputs
    from mdm.decoding.base import Decoder, DecodingState, Move
    from mdm.denoiser.base import Denoiser
    from mdm.drawing import Cell, Drawing
    from mdm.errors import InvalidProblem, RunFailure, UserError
    from mdm.layout import Axis, Frame, Layout, Specification
    from mdm.masking.base import Masking, TrainingState, TrainingStep
    from mdm.noise import Noise
    from mdm.records import Line
    from mdm.registry import register
    from mdm.run.loading import Run
    from mdm.strata import Stratum
    from mdm.task import Problem, Symmetry, Task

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
    "batch": ("Batch", "Inputs"),
    "decoding.base": ("Decoder", "DecodingState", "Move"),
    "denoiser.base": ("Denoiser",),
    "drawing": ("Cell", "Drawing"),
    "errors": ("InvalidProblem", "RunFailure", "UserError"),
    "layout": ("Axis", "Frame", "Layout", "Specification"),
    "masking.base": ("Masking", "TrainingState", "TrainingStep"),
    "noise": ("Noise",),
    "records": ("Line",),
    "registry": ("register",),
    "run.loading": ("Run",),
    "strata": ("Stratum",),
    "task": ("Problem", "Symmetry", "Task"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"mdm.{module}"), name)
    raise AttributeError(f"module 'mdm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
