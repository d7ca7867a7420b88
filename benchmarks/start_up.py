"""What comes before training: generating the data."""

from benchmarks.harness import clock
from mdm.config.building import build_part
from mdm.config.resolve import presets, resolve
from mdm.data.splits import generate

_SUDOKUS = 17_000  # a sample: the preset's half a million take minutes


def generation(rounds: int) -> None:
    """Each paper/ training set, once, on all cores, with numba's code already compiled."""
    for preset in (name for name in presets() if name.startswith("paper/")):
        settings = resolve([preset], {})
        task = build_part("task", settings.task)
        count = _SUDOKUS if settings.task.name == "sudoku" else settings.data.train_size
        generate(task, "train", settings.seed, 1, None)
        start = clock()
        generate(task, "train", settings.seed, count, None)
        seconds = clock() - start
        print(f"  {preset}: {count:,} problems in {seconds:.1f} s, {count / seconds:,.0f} a second")
