# The public names. `__init__.py` reads this list, and so do editors and type checkers.

from .api.arguments import UsersCode as UsersCode
from .api.evaluating import evaluate as evaluate, export as export, harness as harness, load_run as load_run
from .api.studying import (
    compare as compare,
    run_audit as run_audit,
    run_study as run_study,
    write_report as write_report,
)
from .api.training import build as build, train as train
from .config.registry import register as register
from .config.settings import Share as Share
from .data.module import TaskDataModule as TaskDataModule
from .decoding.base import Decoder as Decoder, Rewriter as Rewriter
from .decoding.network import Network as Network
from .decoding.state import DecodingState as DecodingState, Move as Move
from .denoiser.base import Denoiser as Denoiser
from .denoiser.scores import (
    certainty as certainty,
    gumbel as gumbel,
    log_odds as log_odds,
    log_probs_of as log_probs_of,
    quality_of as quality_of,
    rank_among_masked as rank_among_masked,
)
from .evaluation.metrics import MeanLoss as MeanLoss, SolvedByStratum as SolvedByStratum, TokenAccuracy as TokenAccuracy
from .evaluation.solution import Solution as Solution, Step as Step
from .findings.finding import Finding as Finding
from .masking.base import (
    LastingMasking as LastingMasking,
    Masking as Masking,
    Practice as Practice,
    TrainingState as TrainingState,
    TrainingStep as TrainingStep,
)
from .problem.batch import Batch as Batch, Inputs as Inputs
from .problem.drawing import Cell as Cell, Drawing as Drawing
from .problem.layout import (
    Axis as Axis,
    Frame as Frame,
    Layout as Layout,
    SequenceLayout as SequenceLayout,
    Specification as Specification,
)
from .problem.noise import Noise as Noise
from .problem.strata import Stratum as Stratum
from .problem.task import (
    Fields as Fields,
    Line as Line,
    Problem as Problem,
    Symmetry as Symmetry,
    Task as Task,
    column_name as column_name,
)
from .problem.tokenizer import Tokenizer as Tokenizer
from .run.trained import Run as Run
from .system.errors import (
    InvalidProblem as InvalidProblem,
    RunFailure as RunFailure,
    UserError as UserError,
    quote as quote,
)
from .system.hub import tokenizer_of as tokenizer_of
from .system.permissions import trusts_remote_code as trusts_remote_code
from .training.module import DiffusionModule as DiffusionModule
