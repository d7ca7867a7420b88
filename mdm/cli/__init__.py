"""The `mdm` command. A command's module imports its heavy parts only when it runs."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence

from mdm.system import RunFailure, UserError, stderr
from mdm.system.workers import keep_freed_memory

from . import audit, evaluate, export, generate, inspect, report, solve, study, train
from .arguments import split_overrides

_COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "solve": solve,
    "export": export,
    "study": study,
    "audit": audit,
    "report": report,
    "inspect": inspect,
    "generate": generate,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a user's mistake, 1 for work that failed, 128 + N after signal N."""
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they would be cp1252, which lacks α and ·
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="mdm",
        description="Train masked diffusion models on reasoning tasks, and evaluate them by difficulty and order.",
        epilog="Start with: mdm train --config addition",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=(module.__doc__ or "").splitlines()[0],
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.add_argument(
            "--plugin", action="append", default=[], metavar="FILE.py", help="load your own classes; may be repeated"
        )
        command.add_argument("--trust-remote-code", action="store_true", help="let a Hugging Face model's own code run")
        command.add_argument(
            "--allow-changes",
            action="store_true",
            help="open a run although its settings, plug-ins or base model have changed; its results then say so",
        )
    try:
        flags, overrides = split_overrides(sys.argv[1:] if argv is None else argv)
        arguments = parser.parse_args(flags)
        keep_freed_memory()
        from mdm.config.registry import with_users_code

        with with_users_code(arguments.plugin, arguments.trust_remote_code, arguments.allow_changes):
            _COMMANDS[arguments.command].run(arguments, overrides)
        sys.stdout.flush()
    except (UserError, RunFailure) as error:
        stderr.print(f"Error: {error}")
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        stderr.print("Interrupted.")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _discard_output()
    except OSError as error:  # every file has a message of its own, so this is the output
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        _discard_output()
        stderr.print(f"Error: Cannot write to standard output: {error.strerror}.")
        return 1
    return 0


def _discard_output() -> None:
    """Python would try to flush it once more as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
