"""Trains a small model, decodes a hard sum, shows its first wrong step and plots accuracy by difficulty.

python examples/first_wrong_step.py    # about a minute; in a notebook, `solution` draws itself
"""

import json

from matplotlib.figure import Figure

import mdm

# It trains only on sums in which no carry crosses three columns.
data = {"strata": [0, 3, 8, 16], "keep": [1, 0, 0, 0], "test_size": 30, "stratum_size": 30}
overrides = {"task.digits": 20, "denoiser.layers": 3, "data": data, "trainer.max_steps": 400}
run = mdm.train("strong/addition", overrides=overrides, skip_evaluation=True)

decoders = ["confidence", "repair"]
rows = mdm.evaluate(run, decoders=decoders)["rows"]

predictions = map(json.loads, (run.path / "eval/predictions.jsonl").read_text().splitlines())
hard = max(predictions, key=lambda line: (not line["solved"], line["difficulty"]))["problem"]
for decoder in decoders:
    solution = run.decode(hard, decoder=decoder)
    print(f"{decoder}: {hard} = {solution.answer}. First wrong step: {solution.first_wrong}")

figure = Figure()
axes = figure.subplots(subplot_kw={"xlabel": "longest carry chain", "ylabel": "share solved", "ylim": (0, 1.05)})
for decoder in decoders:
    own = [row for row in rows if (row["decoder"], row["kind"]) == (decoder, "difficulty")]
    axes.plot([row["stratum"] for row in own], [row["solved"] for row in own], marker="o", label=decoder)
axes.legend()
figure.savefig(run.path / "accuracy.png")
print(f"The plot is {run.path / 'accuracy.png'}")
