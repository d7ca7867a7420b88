"""Show how a run decodes one problem. The answer comes last on standard output.

mdm solve RUN 958+47
mdm solve RUN "[MAX 2 [MIN 3 4 ] 1 ]" --decoder oracle
mdm solve RUN - < maze.txt
"""

import argparse
import sys

from mdm.system import AnyDict, InvalidProblem, say, stdout

from .arguments import add_run, picked, refuse_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("problem", metavar="PROBLEM", help="the problem's text, or - to read it from standard input")
    parser.add_argument(
        "--decoder", metavar="D", help="NAME or NAME:OPTION=VALUE,... (default: confidence, or the run's own)"
    )
    parser.add_argument("--device", metavar="DEVICE", help="such as cuda or cuda:1 (default: cpu)")


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.api.evaluating import load_run
    from mdm.system.text import require_decoded, to_text

    from .frames import replay

    encoding = overrides.pop("data.encoding", None)
    remedy = "Give a decoder's options as --decoder NAME:OPTION=VALUE."
    refuse_overrides(arguments, overrides, "task.", "denoiser.model", remedy=remedy)
    loaded = load_run(arguments.run, overrides=overrides, **picked(arguments, "checkpoint", "weights", "device"))
    is_piped = arguments.problem == "-"
    text = to_text(sys.stdin.buffer.read(), encoding).removesuffix("\n") if is_piped else arguments.problem
    try:
        solution = loaded.decode(require_decoded(text), decoder=arguments.decoder)
    except InvalidProblem as error:
        raise InvalidProblem(f"Cannot take this problem: {error}.") from None
    stdout.print(replay(solution))
    if (problem := solution.problem) is None:
        say("The task has no solver, so this answer is not checked.")
    elif solution.solved:
        say(f"Difficulty {problem.difficulty:g}. Solved.")
    else:
        say(f"Difficulty {problem.difficulty:g}. Not solved. A right answer:\n{problem.answer}\nThe model's:")
    print(solution.answer)
