"""Train masked diffusion models on reasoning tasks, and find out whether they reason.

The names in `__all__`, and `mdm.testing`, are the public interface. They load on first use, because
importing torch takes seconds and `mdm --help` should not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdm.api import build, evaluate, export, load_run, run_audit, run_study, train, write_report
    from mdm.config.registry import register
    from mdm.data.module import TaskDataModule
    from mdm.decoding.base import Decoder, DecodingState, Move
    from mdm.decoding.network import Network
    from mdm.denoiser.base import Denoiser
    from mdm.masking.base import Masking, TrainingState, TrainingStep
    from mdm.problem.batch import Batch, Inputs
    from mdm.problem.drawing import Cell, Drawing
    from mdm.problem.layout import Axis, Frame, Layout, SequenceLayout, Specification
    from mdm.problem.noise import Noise
    from mdm.problem.records import Line
    from mdm.problem.strata import Stratum
    from mdm.problem.task import Problem, Symmetry, Task
    from mdm.problem.tokenizer import Tokenizer
    from mdm.run.trained import Run
    from mdm.system.errors import InvalidProblem, RunFailure, UserError, quote
    from mdm.system.trust import trusts_remote_code
    from mdm.training.module import DiffusionModule

__all__ = [
    "Axis",
    "Batch",
    "Cell",
    "Decoder",
    "DecodingState",
    "Denoiser",
    "DiffusionModule",
    "Drawing",
    "Frame",
    "Inputs",
    "InvalidProblem",
    "Layout",
    "Line",
    "Masking",
    "Move",
    "Network",
    "Noise",
    "Problem",
    "Run",
    "RunFailure",
    "SequenceLayout",
    "Specification",
    "Stratum",
    "Symmetry",
    "Task",
    "TaskDataModule",
    "Tokenizer",
    "TrainingState",
    "TrainingStep",
    "UserError",
    "build",
    "evaluate",
    "export",
    "load_run",
    "quote",
    "register",
    "run_audit",
    "run_study",
    "train",
    "trusts_remote_code",
    "write_report",
]

_MODULES = {
    "api": ("build", "evaluate", "export", "load_run", "run_audit", "run_study", "train", "write_report"),
    "config.registry": ("register",),
    "data.module": ("TaskDataModule",),
    "decoding.base": ("Decoder", "DecodingState", "Move"),
    "decoding.network": ("Network",),
    "denoiser.base": ("Denoiser",),
    "masking.base": ("Masking", "TrainingState", "TrainingStep"),
    "problem.batch": ("Batch", "Inputs"),
    "problem.drawing": ("Cell", "Drawing"),
    "problem.layout": ("Axis", "Frame", "Layout", "SequenceLayout", "Specification"),
    "problem.noise": ("Noise",),
    "problem.records": ("Line",),
    "problem.strata": ("Stratum",),
    "problem.task": ("Problem", "Symmetry", "Task"),
    "problem.tokenizer": ("Tokenizer",),
    "run.trained": ("Run",),
    "system.errors": ("InvalidProblem", "RunFailure", "UserError", "quote"),
    "system.trust": ("trusts_remote_code",),
    "training.module": ("DiffusionModule",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"mdm.{module}"), name)
    raise AttributeError(f"module 'mdm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
