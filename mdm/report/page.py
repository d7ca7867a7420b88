"""report.html: one file that needs no network, with its figures and tables as files in a folder beside it."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from mdm.findings.comparison import comparisons
from mdm.findings.finding import in_points
from mdm.findings.sources import Sources, read_sources
from mdm.system import Output, UserError, file_name, say, write_atomically
from mdm.system.workers import on_all_cores

from .audit import audit_sections
from .comparison import comparison_section, snapshots_section
from .figure import Figure
from .section import Section
from .table import Table


def write_report(paths: Sequence[Path], out: Path, *, by_step: bool = False) -> list[Section]:
    """With `by_step`, the paths are evaluations of one run's checkpoints, in the order of their steps."""
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} should name a file that ends in .html.")
    sources = read_sources(paths)
    output = report_output(out)
    output.check(inputs=paths)
    with output.replacing() as new:
        sections = write_page(sources, new / out.name, [snapshots_section(sources.entries)] if by_step else ())
    say(f"The report is {out}")
    return sections


def report_output(out: Path) -> Output:
    return Output(out.parent, out.name, [f"{out.stem}-files"])


def write_page(sources: Sources, out: Path, sections: Sequence[Section] = ()) -> list[Section]:
    sections = [*sections] or [*audit_sections(sources.audits), *map(comparison_section, comparisons(sources.entries))]
    folder = out.with_name(f"{out.stem}-files")
    figures = [part for section in sections for part in section.parts if isinstance(part, Figure)]
    for index, images in enumerate(on_all_cores(lambda index: figures[index].images, range(len(figures)))):
        vars(figures[index])["images"] = images  # a worker's cache is not this process's

    def files_of(section: Section, part: Figure | Table) -> dict[str, bytes]:
        """Their names and captions name the task, so that a paper can hold those of several."""
        files = part.files(f"{file_name(section.title)}-{part.name}", f"{section.title}. {part.caption}")
        for name, content in files.items():
            write_atomically(folder / name, content)
        return files

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = _base64
    script = _asset("page.js")
    page = environment.from_string(_asset("page.html")).render(
        sources=sources,
        sections=sections,
        files_of=files_of,
        in_points=in_points,
        folder=folder.name,
        style=_asset("page.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    write_atomically(out, page.lstrip().encode(errors="replace"))
    return sections


def _asset(name: str) -> str:
    return resources.files("mdm.report").joinpath("assets", name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
