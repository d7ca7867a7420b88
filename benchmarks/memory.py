"""The memory of fine-tuning a real model. It needs the extra `transformers`, the network, and Linux."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MODEL = "google-bert/bert-base-uncased"
_LORA = {"denoiser.lora_rank": 16, "denoiser.dtype": "bfloat16"}
VARIANTS: dict[str, dict[str, Any]] = {
    "all weights": {},
    "all weights, 2 ranks, ddp": {"trainer.devices": 2, "data.batch_size": 8},
    "all weights, 2 ranks, fsdp": {"trainer.devices": 2, "data.batch_size": 8, "trainer.strategy": "fsdp"},
    "LoRA on float32": {"denoiser.lora_rank": 16},
    "LoRA on bf16": _LORA,
    "LoRA on bf16, checkpointing": _LORA | {"denoiser.checkpointing": True},
}


def fine_tuning(rounds: int) -> None:
    """A rank's peak in steps 2 and 3 of BERT-base on 4 rows of 128 positions, less what the imports take."""
    for name in VARIANTS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "benchmarks.memory", name, folder]
            subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
            peak, size = json.loads(Path(folder, "peak").read_text()), Path(folder, "run/checkpoints/last.ckpt").stat()
        print(f"  {name}: {peak:,.0f} MB; a checkpoint has {size.st_size / 1e6:,.0f} MB", flush=True)


def _megabytes(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) / 1e3


def _train(name: str, folder: Path) -> None:
    import ctypes

    import peft  # noqa: F401
    from lightning import Callback, Trainer

    import mdm.training.in_folder

    ctypes.CDLL(None).mallopt(-3, 2**16)  # M_MMAP_THRESHOLD: a freed tensor goes back at once, so it is not counted
    imports = _megabytes("VmRSS")

    class Meter(Callback):
        def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
            if trainer.global_step == 1:
                Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
            if trainer.global_step == 3 and trainer.is_global_zero:
                (folder / "peak").write_text(str(_megabytes("VmHWM") - imports))

    keys = {"denoiser": {"name": "pretrained", "model": MODEL}, "data.batch_size": 4, "data.validation_size": 0}
    trainer = {"max_steps": 3, "save_interval": 3, "accelerator": "cpu", "precision": "32-true"}
    rows = [(f"{number} " + "word " * 109, "answer " * 16) for number in range(50)]
    overrides = keys | {"trainer": trainer} | VARIANTS[name]
    mdm.train("text", rows=rows, overrides=overrides, out=folder / "run", callbacks=Meter(), skip_evaluation=True)


if __name__ == "__main__":
    _train(sys.argv[1], Path(sys.argv[2]))
