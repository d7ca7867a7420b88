"""CSV and its kin, with what spreadsheets add to them: titles, comments, repeated headers and totals."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from mdm.problem.task import Line, Task, column_name
from mdm.system import InvalidProblem, UserError
from mdm.system.text import MAX_LINE_LENGTH

from .fields import Row, column_names, fold, whole_number

DELIMITERS = ",;\t|"

_SAMPLE = 50  # the lines that show whether a table is written with spaces
_TOTAL = re.compile(
    r"(.* )?(sub-?)?totals?( .*)?|(gesamt|zwischen)summe|gesamt\w*|totaa?le?|итого|[合总総小][计計]|합계", re.I
)
_TOTAL_OR_CATEGORY = re.compile("sum|average|mean|summe|ergebnis|somme|suma", re.I)
_WHOLE = re.compile("[0-9]{1,1000}")

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))


def is_comment(text: str) -> bool:
    """Whether a line looks like one. `#,a,b`, `#12,3,4` and `#N/A,5` do not."""
    return re.match(rf"\s*#(\s|[^{DELIMITERS}]*$)", text.replace("#\t", "#,", 1)) is not None


def find_header(task: Task, lines: list[Line]) -> tuple[Line, str] | None:
    """The line with the most known columns, and its delimiter. Of two such, the upper is a title, unless they match."""
    candidates: dict[tuple[str, ...], tuple[int, int, Line, str]] = {}
    exactly, known_names = task.reads == "exactly", {*task.problem_columns, *task.answer_columns}
    for line in lines:
        for delimiter in DELIMITERS:
            names = tuple(map(column_name, line.text.split(delimiter)))
            known = len(known_names.intersection(names))
            # Text that is read exactly may itself be `input,output`, so there the first header stands.
            # Nor has it a solver to tell a header from a row: one known name on the first line must do.
            if len(names) > 1 and (task.is_header(names) or (exactly and known and line is lines[0])):
                candidates.setdefault(names, (known, -line.number if exactly else line.number, line, delimiter))
    return max(candidates.values())[2:] if candidates else None


def table_rows(task: Task, lines: Iterator[Line], delimiter: str, source: str) -> Iterator[Row]:
    """The first line is the header."""
    sample = list(islice(lines, _SAMPLE))
    header, body = sample[0].text, "\n".join(line.text for line in sample[1:])
    is_spaced = task.reads == "exactly" and (_is_spaced(header, delimiter) or _is_spaced(body, delimiter))
    if is_spaced:
        yield Row(sample[0].number, None, note=f"spaces beside a {delimiter!r} are no text, unless they are quoted")
    yield from _without_totals(task, _rows(task, chain(sample, lines), delimiter, source, is_spaced))


def _is_spaced(text: str, delimiter: str) -> bool:
    """Whether a space follows every delimiter, as in `prompt, answer`."""
    following = re.findall(f"{re.escape(delimiter)}(.)", re.sub('"[^"]*"', "x", text))
    return set(following) - {delimiter} == {" "}


def _rows(task: Task, lines: Iterable[Line], delimiter: str, source: str, is_spaced: bool) -> Iterator[Row]:
    exactly, mark = task.reads == "exactly", re.escape(delimiter)
    pending: list[Line] = []  # the lines of the row being read: a quoted cell may span several
    comments: list[Row] = []
    names: list[str] = []

    def may_be_comment(text: str) -> bool:
        """Such a line is a row if it is a valid one. `# 1,958,47` under `id,a,b` is a row in any case."""
        if "#" not in text:
            return False
        has_id = re.match(rf"\s*#\s*\d+\s*{mark}", text) and task.is_header(names[1:])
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
            if is_spaced and not pending:  # the spaces before a delimiter, and outside quotation marks
                text = re.sub(f'("[^"]*(?:"|$))|(?<! ) +(?={mark})', r"\1", text)
            if task.reads == "with spaces":
                text = re.sub(f'(?<={mark}) +"', '"', text if pending else re.sub('^ +"', '"', text))
            pending.append(Line(number, text))
            yield text + "\n"

    skips_spaces = is_spaced or task.reads == "tidily"
    try:
        for raw in csv.reader(feed(), delimiter=delimiter, skipinitialspace=skips_spaces, strict=True):
            (number, text), cells = pending[0], [_cell(task, cell) for cell in raw]
            pending.clear()
            yield from comments
            comments.clear()
            if not names:
                names, header = list(column_names(tuple(cells))), cells
            elif "".join(cells[len(names) :]).strip():
                yield Row(number, InvalidProblem(f"the row has {len(cells)} cells, and the header {len(names)}"))
            elif not "".join(cells).strip():
                continue
            elif cells == header or (not exactly and _is_header(cells, names)):
                yield Row(number, None, "repeated header")
            else:
                cells += [""] * (len(names) - len(cells))
                fields = dict(zip(names, cells, strict=False))
                yield Row(number, fields, "title or comment" if may_be_comment(text) else None)
    except csv.Error as error:
        raise UserError(
            f"{source}, line {pending[0].number}: a quotation mark is not closed properly ({error})."
        ) from None
    yield from comments


def _is_header(cells: list[str], names: list[str]) -> bool:
    return column_name(cells[0]) == names[0] and list(column_names(tuple(cells))) == names


def _cell(task: Task, text: str) -> str:
    if task.reads == "exactly":
        return text
    if "\n" in text or task.reads == "with spaces":
        return fold(text)
    text = fold(text).strip()
    is_formula = text.startswith('="') and text[2:].endswith('"')  # how a spreadsheet keeps digits as text
    return whole_number(text[2:-1] if is_formula else text)


def _without_totals(task: Task, rows: Iterator[Row]) -> Iterator[Row]:
    """Leaves out a row that is labelled as a total, if it is no valid problem, or holds just the sums of those above.

    A label such as `sum` is taken for a category if an ordinary row has had it, or if there is only one row to add up.
    """
    own = {*task.problem_columns, *task.answer_columns} if task.reads == "exactly" else set()
    above = Counter[str](), Counter[str]()  # the columns' sums over all rows, and over those since the last total
    categories, count = set[str](), 0
    for row in rows:
        if isinstance(row.fields, Mapping):
            cells = {name: cell.strip(" :") for name, cell in row.fields.items()}
            short = {cell for name, cell in cells.items() if len(cell) < 60 and name not in own}
            labels = {cell for cell in short if _TOTAL.fullmatch(cell) or _TOTAL_OR_CATEGORY.fullmatch(cell)}
            numbers = {name: int(cell) for name, cell in cells.items() if _WHOLE.fullmatch(cell)}
            if labels - categories and count:
                adds_up = numbers and any(numbers.items() <= sums.items() for sums in above)
                has_text = any(re.search(r"[^-\d.,]", cell) for cell in cells.values() if cell not in labels)
                if adds_up and not has_text and (count > 1 or any(map(_TOTAL.fullmatch, labels))):
                    above[1].clear()
                    yield Row(row.line, None, "total")
                    continue
                row = row._replace(left_out_as="total")
            categories |= labels
            count += 1
            for sums in above:
                sums.update(numbers)
        yield row
