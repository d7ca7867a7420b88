"""The package's functions: what the commands do, from Python. Overrides become settings here, and go no further."""

from mdm.api.evaluating import evaluate, export, harness, load_run
from mdm.api.studying import run_audit, run_study, write_report
from mdm.api.training import build, train

__all__ = ["build", "evaluate", "export", "harness", "load_run", "run_audit", "run_study", "train", "write_report"]
