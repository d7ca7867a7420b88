"""`mdm.evaluate`, `mdm.load_run` and `mdm.export`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from mdm.config.registry import with_users_code
from mdm.config.resolve import resolve
from mdm.data.fitting import Rows
from mdm.decoding.base import Decoder
from mdm.evaluation.methods import Decoders, Method
from mdm.run.assessment import assess
from mdm.run.cards import plugins_of
from mdm.run.experiment import Experiment
from mdm.run.exporting import write_export, write_for_transformers
from mdm.run.folder import RunFolder
from mdm.run.loading import at_snapshot, load_experiment
from mdm.run.results import evaluation_output, folder_for
from mdm.run.schemas import Results, Weights
from mdm.run.trained import Run
from mdm.system import UserError, inside, say, unknown
from mdm.system.cluster import Cluster, device_named

from .arguments import Overrides, UsersCode, file_key, listed

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from mdm.training.module import DiffusionModule

_AS_IT_IS = {"prompt_style": "raw", "max_answer": 256}  # the harness writes whole prompts


def evaluate(
    run: Run | DiffusionModule | str | Path,
    *,
    data: str | Path | Rows | None = None,
    decoders: Decoders | Decoder | None = None,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    overrides: Overrides = None,
    out: str | Path | None = None,
    **code: Unpack[UsersCode],
) -> Results:
    """Scores a run by decoder and stratum, writes an evaluation folder, and returns its results.json.

    Args:
        run: a run folder, a checkpoint, an export, a `Run`, whose checkpoint is read again, or a module.
        data: a file of problems, or rows as in `train`, instead of the run's own test set.
        decoders: each `NAME`, `NAME:OPTION=VALUE,...` or an object, or objects by label; by default the run's own.
        checkpoint: `best` (the default), `last`, a snapshot's name, or a path. `all` scores every snapshot
            and the last weights, returns the results of those, and adds `snapshots`: the rows by step.
        weights: `ema` or `raw`; by default the average, if the run kept one.
        overrides: keys of `evaluation`, of the test set, or of the hardware.
        out: by default RUN/eval, or a sibling of it for any other test set than the run's own. For a module
            in memory, nothing is written without it.
    """
    chosen = decoders if isinstance(decoders, Mapping) else listed(decoders)
    keys = {**(overrides or {}), **file_key("data.test_file", data)}
    if decoders is not None and isinstance(chosen, list) and all(isinstance(each, str) for each in chosen):
        keys["evaluation.decoders"] = chosen
    if checkpoint == "all":
        keys["evaluation.snapshots"] = 0  # each checkpoint stands for itself
    with with_users_code(**code):
        model = load_experiment(run, "last" if checkpoint == "all" else checkpoint, weights, keys)
    methods, cluster = model.methods.for_test(chosen or model.decoders), Cluster.start(model.settings.trainer)
    if checkpoint == "all":
        folder = Path(out or folder_for(model.run_folder.path, model.choice, "snapshots"))
        return _assess_snapshots(model, methods, cluster, folder)
    if out is None and model.folder:
        out = folder_for(model.folder.path, model.choice)
    return assess_and_report(model, methods, cluster, Path(out) if out else None)


def load_run(
    path: Run | str | Path | DiffusionModule,
    *,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    overrides: Overrides = None,
    device: str | None = None,
    **code: Unpack[UsersCode],
) -> Run:
    """Opens a run folder, a lone checkpoint or an export, on the CPU or `device`; or copies a module's weights.

    No code is run from it: name the plug-ins that its task or denoiser needs. `overrides` are as in `evaluate`.
    """
    with with_users_code(**code):
        model = load_experiment(path, checkpoint, weights, overrides or None)
    if device is not None:
        model.denoiser.to(device_named(device, model.settings.trainer))
    return Run(model)


def harness(
    model: Run | DiffusionModule | str | Path,
    *,
    decoder: str | Decoder | None = None,
    draws: int = 128,
    overrides: Overrides = None,
    device: str | None = None,
    **code: Unpack[UsersCode],
) -> Any:
    """A model for lm-evaluation-harness, as in `lm_eval.simple_evaluate(model=mdm.harness(run), tasks=[...])`.

    Args:
        model: what `load_run` takes, or the name or folder of a pretrained model, to score as it is.
        decoder: the one that answers generation tasks.
        draws: the random masks from which a continuation's likelihood is estimated.
        overrides: as in `evaluate`. For a pretrained model, `task.max_answer` is the tokens of a reply, by default 256.
    """
    try:
        from mdm.run.for_harness import Harnessed
    except ModuleNotFoundError:
        raise UserError(
            "mdm.harness needs lm-evaluation-harness. Install the extra: pip install '.[harness]'"
        ) from None
    with with_users_code(**code):
        if isinstance(model, str | Path) and (Path(model, "config.json").exists() or not Path(model).exists()):
            as_it_is = {"denoiser": {"name": "pretrained", "model": str(model), "frozen": True}, "task": _AS_IT_IS}
            model = Run(Experiment.of(resolve(["text", as_it_is], overrides or {})))
            model.denoiser.eval()
            overrides = None
        return Harnessed(load_run(model, overrides=overrides, device=device), decoder, draws)


def export(
    run: Run | str | Path,
    out: str | Path,
    *,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    format: Literal["mdm", "transformers", "adapter"] = "mdm",
    include_test_set: bool = False,
    include_examples: bool = False,
    overrides: Overrides = None,
    **code: Unpack[UsersCode],
) -> Path:
    """Writes model.safetensors and the config into `out`, which must be new or empty.

    Test problems that came from your own files go with it only if `include_test_set` is true, and the examples of
    few-shot prompts only if `include_examples` is. `overrides` can say where a base model has moved.

    For a pretrained denoiser, the format `transformers` is that library's, with any LoRA merged. The format `adapter`
    is the LoRA alone.
    """
    if format not in ("mdm", "transformers", "adapter"):
        raise unknown("format of an export:", format, ("mdm", "transformers", "adapter"))
    if include_test_set and format != "mdm":
        raise UserError(f"--format {format} holds no test set. Leave out --include-test-set.")
    with with_users_code(**code):
        model = load_experiment(run, checkpoint, weights, overrides)
        if format == "mdm":
            write_export(
                model, RunFolder(Path(out)), include_test_set=include_test_set, include_examples=include_examples
            )
        else:
            write_for_transformers(model, RunFolder(Path(out)), as_adapter=format == "adapter")
    needed = plugins_of(model) if format == "mdm" else []
    say(f"The export is in {out}" + (f". It needs your plug-ins: {', '.join(needed)}." if needed else ""))
    return Path(out)


def assess_and_report(model: Experiment, methods: list[Method], cluster: Cluster, out: Path | None) -> Results:
    def add_report(folder: Path) -> None:
        from mdm.findings.sources import sources_of_evaluation
        from mdm.report.page import write_page

        write_page(sources_of_evaluation(folder, model.folder.path if model.folder else folder), folder / "report.html")

    return assess(model, methods, cluster, out, add_report if model.settings.evaluation.report else None)


def _assess_snapshots(last: Experiment, methods: list[Method], cluster: Cluster, out: Path) -> Results:
    """Each gets an evaluation folder in `out`, and all share one report."""
    from mdm.report.page import report_output, write_report

    if not (snapshots := last.run_folder.snapshots()):
        raise UserError(f"{last.run_folder.path} has no snapshots. Train with --trainer.snapshot_interval STEPS.")
    folders = {step: inside(out, f"step-{step}") for step in (*snapshots, last.step)}
    with cluster.fail_together():
        for output in (report_output(out / "report.html"), *map(evaluation_output, folders.values())):
            output.check(last.data_files)
    by_step = {
        step: assess(last if step == last.step else at_snapshot(last, step), methods, cluster, folder, None)
        for step, folder in folders.items()
    }
    with cluster.fail_together():
        if cluster.is_first and last.settings.evaluation.report:
            write_report(list(folders.values()), out / "report.html", by_step=True)
    return by_step[last.step] | {"snapshots": {step: each["rows"] for step, each in by_step.items()}}
