"""What any program needs from the machine: errors, the console, atomic files and processes."""

from collections.abc import Mapping
from typing import Any

from .console import is_first_process, progress, say, stderr, stdout, visible, warn
from .errors import (
    Interrupted,
    InvalidProblem,
    MissingAbility,
    RunFailure,
    UnfitDecoder,
    UserError,
    failing_to,
    quote,
    unknown,
)
from .permissions import allows_changes, permitting, trusts_remote_code
from .storage import (
    MANIFEST,
    Output,
    check_format,
    file_digest,
    file_name,
    inside,
    is_intact_zip,
    read_json,
    write_atomically,
    write_json,
    write_json_lines,
    writing,
)

# Values by name, such as options, config keys, or a line of a JSON file.
AnyMapping = Mapping[str, Any]
AnyDict = dict[str, Any]
