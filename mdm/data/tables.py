"""CSV and its kin, with what spreadsheets add to them: titles, comments, repeated headers and totals."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise

from mdm.data.fields import Row, column_name, fold, names_problem, whole_number
from mdm.problem.records import Line
from mdm.problem.task import Task
from mdm.system.console import warn
from mdm.system.errors import InvalidProblem, UserError

MAX_LINE_LENGTH = 1_000_000  # characters
DELIMITERS = ",;\t|"

_TOTAL = re.compile(
    r"(.* )?(sub-?)?totals?( .*)?|sum|average|mean|(gesamt|zwischen)?summe|gesamt\w*|ergebnis|somme|suma|totaa?le?"
    r"|итого|[合总総小][计計]|합계",
    re.IGNORECASE,
)
_WHOLE = re.compile("[0-9]{1,1000}")

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))


def is_comment(text: str) -> bool:
    """Whether a line looks like one. `#,a,b`, `#12,3,4` and `#N/A,5` do not."""
    return re.match(rf"\s*#(\s|[^{DELIMITERS}]*$)", text.replace("#\t", "#,", 1)) is not None


def find_header(task: Task, lines: list[Line]) -> tuple[Line, str] | None:
    """The line with the most known columns, and its delimiter. Of two such, the upper is a title, unless they match."""
    candidates: dict[tuple[str, ...], tuple[int, int, Line, str]] = {}
    for line in lines:
        for delimiter in DELIMITERS:
            names = tuple(map(column_name, line.text.split(delimiter)))
            if len(names) > 1 and names_problem(task, names):
                known = len({*task.problem_columns, *task.answer_columns}.intersection(names))
                # Text that is read exactly may itself be `input,output`, so there the first header stands.
                later = -line.number if task.reads == "exactly" else line.number
                candidates.setdefault(names, (known, later, line, delimiter))
    return max(candidates.values())[2:] if candidates else None


def table_rows(task: Task, lines: Iterable[Line], delimiter: str, source: str) -> Iterator[Row]:
    """The first line is the header."""
    return _without_totals(task, _rows(task, lines, delimiter, source))


def _rows(task: Task, lines: Iterable[Line], delimiter: str, source: str) -> Iterator[Row]:
    exactly, mark = task.reads == "exactly", re.escape(delimiter)
    pending: list[Line] = []  # the lines of the row being read: a quoted cell may span several
    comments: list[Row] = []
    names: list[str] = []

    def may_be_comment(text: str) -> bool:
        """Such a line is a row if it is a valid one. `# 1,958,47` under `id,a,b` is a row in any case."""
        if "#" not in text:
            return False
        has_id = re.match(rf"\s*#\s*\d+\s*{mark}", text) and names_problem(task, names[1:])
        is_drawing = task.reads == "with spaces" and not re.match(r"\s*#\s*\w\w", text)
        return is_comment(text) and not (exactly or has_id or is_drawing)

    def has_every_cell(text: str) -> bool:
        return text.count('"') % 2 == 0 and len(next(csv.reader([text], delimiter=delimiter))) == len(names)

    def feed() -> Iterator[str]:
        for number, text in lines:
            if not (pending or text.isascii() or delimiter in re.sub('"[^"]*"', "", text) or (exactly and names)):
                text = fold(text)  # it was typed with full-width delimiters
            if not pending and may_be_comment(text) and not has_every_cell(text):
                comments.append(Row(number, None, "title or comment"))
                continue
            if not exactly and '"' in text:  # spaces outside the quotation marks of a cell
                text = re.sub(f'" +(?={mark}|$)', '"', text)
            if task.reads == "with spaces":
                text = re.sub(f'(?<={mark}) +"', '"', text if pending else re.sub('^ +"', '"', text))
            pending.append(Line(number, text))
            yield text + "\n"

    try:
        for raw in csv.reader(feed(), delimiter=delimiter, skipinitialspace=task.reads == "tidily", strict=True):
            (number, text), cells = pending[0], [_cell(task, cell) for cell in raw]
            pending.clear()
            yield from comments
            comments.clear()
            if not names:
                names, header = [column_name(cell) for cell in cells], cells
                if exactly and all(cell.startswith(" ") for cell in cells[1:]):
                    warn(f"{source} has spaces between its column names. In a row, such a space is text.")
            elif "".join(cells[len(names) :]).strip():
                yield Row(number, InvalidProblem(f"the row has {len(cells)} cells, and the header {len(names)}"))
            elif not "".join(cells).strip():
                continue
            elif cells == header or (not exactly and _is_header(cells, names)):
                yield Row(number, None, "repeated header")
            else:
                cells += [""] * (len(names) - len(cells))
                fields = dict(reversed(list(zip(names, cells, strict=False))))  # of two columns of one name, the first
                yield Row(number, fields, "title or comment" if may_be_comment(text) else None)
    except csv.Error as error:
        raise UserError(
            f"{source}, line {pending[0].number}: a quotation mark is not closed properly ({error})."
        ) from None
    yield from comments


def _is_header(cells: list[str], names: list[str]) -> bool:
    return column_name(cells[0]) == names[0] and list(map(column_name, cells)) == names


def _cell(task: Task, text: str) -> str:
    if task.reads == "exactly":
        return text
    if "\n" in text or task.reads == "with spaces":
        return fold(text)
    text = fold(text).strip()
    is_formula = text.startswith('="') and text[2:].endswith('"')  # how a spreadsheet keeps digits as text
    return whole_number(text[2:-1] if is_formula else text)


def _without_totals(task: Task, rows: Iterator[Row]) -> Iterator[Row]:
    """Leaves out a row that is labelled as a total, if it adds up, comes last or is no valid problem.

    A label such as `sum` that an ordinary row has had before is taken for a category.
    """
    own = {*task.problem_columns, *task.answer_columns} if task.reads == "exactly" else set()
    overall, since_total, ordinary = Counter[str](), Counter[str](), set[str]()
    is_first = True
    for row, following in pairwise(chain(rows, [None])):
        assert row is not None
        if not isinstance(row.fields, Mapping):
            yield row
            continue
        cells = {name: cell.strip(" :") for name, cell in row.fields.items()}
        labels = {cell for name, cell in cells.items() if len(cell) < 60 and name not in own and _TOTAL.fullmatch(cell)}
        numbers = {name: int(cell) for name, cell in cells.items() if _WHOLE.fullmatch(cell)}
        if labels - ordinary and not is_first:
            adds_up = any(
                sums and numbers and all(sums[n] == v for n, v in numbers.items()) for sums in (overall, since_total)
            )
            if adds_up or (following is None and task.reads != "exactly"):
                since_total.clear()
                yield Row(row.line, None, "total")
                continue
            row = row._replace(left_out_as="total")
        ordinary |= labels
        overall.update(numbers)
        since_total.update(numbers)
        is_first = False
        yield row
