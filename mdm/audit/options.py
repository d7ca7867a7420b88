"""The options of an audit. `mdm audit --help` is printed from here."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from mdm.config.numbers import WithLimits
from mdm.config.settings import Share


class Options(WithLimits):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    limit: PositiveInt | None = None
    """Audit this many problems: the first of a file for --model, and a seeded sample for a run (default: all)."""
    runs: Annotated[int, Field(ge=2, le=1000)] = 3
    """Independent runs of each problem."""
    temperature: Annotated[float, Field(ge=1e-6, le=1e6)] | None = None
    """Of those runs: the scale of the Gumbel noise on a run's order (default: 1), or --model's sampling (0.7)."""
    calibration: Annotated[int, Field(ge=2, le=10**6)] = 64
    """Validation problems for the calibrated measures."""
    noise_problems: NonNegativeInt = 48
    """Problems that are answered again for each layer and σ; 0 leaves the noise intervention out."""
    noise_layers: PositiveInt | None = None
    """Add noise to only this many layers, evenly spaced (default: all)."""
    flag_by: Literal["confidence", "agreement", "stability", "calibrated_stability"] = "confidence"
    """What flags answers for review: confidence, agreement, stability or calibrated_stability."""
    flag_share: Share = 0.1
    """The share of answers that is flagged."""
    batch_size: PositiveInt | None = None
    """Problems at a time (default: a run's evaluation.batch_size; 16 for --model)."""
    max_new_tokens: PositiveInt = 320
    """The longest step-by-step answer of --model."""
    seed: NonNegativeInt = 0
    """Of the sample, the independent runs, the noise and the bootstrap."""
