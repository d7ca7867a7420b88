"""Brings the results and audits of earlier releases into today's form, in memory. Nothing else knows their gaps."""

import math
from typing import Any

from mdm.config.identity import without_folder, without_paths
from mdm.config.resolve import validate
from mdm.evaluation.schemas import ORACLE
from mdm.problem.strata import ALL, kinds_of_rows


def upgraded_results(stored: dict[str, Any]) -> dict[str, Any]:
    steps = (stored.get("training") or {}).get("steps", math.inf)
    stored = {
        "verifier_used": False,
        "changes": [],
        "cut_short": steps < stored["config"]["trainer"]["max_steps"],
    } | stored
    if "seen" in stored:
        return stored
    config = without_paths(validate(stored["config"]).model_dump(mode="json"))
    kinds = kinds_of_rows((row["stratum"] for row in stored["rows"]), config["data"]["kinds"])
    roles = {ORACLE: "oracle", "selective_reveal": "diagnostic"}  # no plug-in could have one
    missing = {
        "solver_supervised": False,
        "optimizer": config["optimizer"]["name"],
        "plugins": {},
        "contents": {},
        "training": None,
        "fewer_is_harder": False,
        "description": None,
        "descriptions": {"masking": None, "decoders": {}, "error_facts": {}},
        "caveat": None,
        "roles": {label: roles.get(label.partition(":")[0], "solver_free") for label in stored["decoders"]},
        "seen": [],
        "by_passes": [],
        "diagnosis": [],
        "pooled": [row for row in stored.get("diagnosis", ()) if row["stratum"] != ALL],
        "seconds": {},
    }
    rows = [row | {"kind": kinds[row["stratum"]]} for row in stored["rows"]]
    results: Any = missing | stored | {"config": config, "rows": rows}
    for key in ("training_set", "test_set"):
        results[key] = stored[key] | {"source": without_folder(stored[key]["source"])}
    results["notes"] = list(map(without_folder, stored["notes"]))
    results["caveat"] = results["caveat"] and without_folder(results["caveat"])
    if stored["test_set"]["seen_in_training"] == stored["test_set"]["size"]:
        results |= {"rows": [], "seen": rows, "by_passes": [], "diagnosis": [], "pooled": []}
    return results


def upgraded_audit(stored: dict[str, Any]) -> dict[str, Any]:
    subject, problems = stored["subject"], stored["problems"]
    return stored | {
        "subject": subject | {"name": without_folder(subject["name"])},
        "problems": problems | {"source": without_folder(problems["source"])},
        "notes": list(map(without_folder, stored["notes"])),
    }
