"""Trains the Sudoku preset with a Trainer of your own, and tests it on a file of puzzles.

python examples/lightning_trainer.py puzzles.txt
"""

import sys

import lightning
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

import mdm

SOLVED = "val/natural/confidence"  # the share of validation puzzles that confidence decoding solves

module, data = mdm.build("sudoku", overrides={"data.test_file": sys.argv[1], "evaluation.decoders": ["confidence"]})
best = ModelCheckpoint(monitor=SOLVED, mode="max")
trainer = lightning.Trainer(
    max_steps=5500,
    callbacks=[best, EarlyStopping(monitor=SOLVED, mode="max", patience=3)],
    default_root_dir="runs/lightning",
)
trainer.fit(module, data)
trainer.test(module, data, ckpt_path="best")
print(f"Open the best checkpoint with mdm.load_run({best.best_model_path!r})")
