"""`make demo`: trains 32-digit addition under three maskings, and compares them by difficulty and order."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

import mdm

MASKINGS = ("uniform", "papl", "puma")
DECODERS = ("confidence", "oracle", "random")


def comparison(results: dict[str, dict[str, Any]]) -> Table:
    rows = {(m, row["decoder"], row["stratum"]): row for m in MASKINGS for row in results[m]["rows"]}
    table = Table(
        title="Percent of sums solved, by longest carry chain (preset addition, one seed)",
        caption="conf: most confident first. oracle: lowest digit first. random: any order.\n"
        "Intervals are in each run's eval/results.json. One seed cannot rank the maskings.",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    table.add_column("\nchain")
    table.add_column("\nn", justify="right")
    for masking in MASKINGS:
        table.add_column(f"{masking}\n conf oracle random", justify="right")
    for stratum in dict.fromkeys(stratum for _, _, stratum in rows):
        cells = (" ".join(f"{100 * rows[m, d, stratum]['solved']:6.1f}" for d in DECODERS)[1:] for m in MASKINGS)
        table.add_row(stratum, str(rows["uniform", "confidence", stratum]["n"]), *cells)
    return table


if __name__ == "__main__":
    runs = {masking: mdm.train("addition", overrides={"masking": masking}) for masking in MASKINGS}
    Console().print(comparison({masking: run.results() for masking, run in runs.items()}))
    print(f"Now watch one add: .venv/bin/mdm solve {runs['uniform'].path} 4999999999+5000000001")
