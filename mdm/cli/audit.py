"""Ask whether right answers come from a stable computation, and whether wrong ones give themselves away.

  mdm audit RUN
  mdm audit RUN --data puzzles.csv --limit 500
  mdm audit --model HuggingFaceTB/SmolLM2-135M-Instruct --data gsm8k/test.jsonl --limit 32

After an interruption, the same command goes on where it stopped. `mdm report` sets several audits
side by side. For a run, keys such as --data.test_size choose the test set, as in `mdm evaluate`.
"""

import argparse
from pathlib import Path

from mdm.audit.options import Options
from mdm.system import AnyDict, stdout

from .arguments import add_run, add_skip_invalid, given, picked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, required=False)
    add = parser.add_argument
    add("--model", metavar="NAME", help="a Hugging Face causal model, by name or folder, instead of a run")
    add("--data", metavar="FILE", help="the problems: for --model, with `question` and `answer` as in GSM8K")
    add("--out", type=Path, metavar="DIR", help="default: RUN/audit, or runs/audit-NAME for --model")
    add("--decoder", metavar="D", help="of a run's graded answers (default: confidence)")
    add("--device", metavar="D", help="cpu, mps, cuda or cuda:N (default: a GPU if there is one)")
    add_skip_invalid(parser)
    for name, field in Options.model_fields.items():
        about = (field.description or "").rstrip(".") + (
            "" if field.default is None else f" (default: {field.default})"
        )
        add(f"--{name.replace('_', '-')}", metavar="V", help=about[0].lower() + about[1:])


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.api.studying import run_audit
    from mdm.report.audit import audit_sections
    from mdm.report.terminal import findings_text

    names = ("model", "data", "out", "decoder", "checkpoint", "weights", "device", *Options.model_fields)
    found = run_audit(
        arguments.run,
        overrides=given(data__skip_invalid=arguments.skip_invalid) | overrides,
        **picked(arguments, *names),
    )
    stdout.print(findings_text(audit_sections([(found, [])])))
