"""The command that answers a SQL query, which a small model writes far better than `awk`."""

import re
from shlex import quote, split

from hotgraph.base.errors import Invalid
from hotgraph.mind.looks import FIND, operand
from hotgraph.mind.survey import Survey

_LOG = "git -c core.quotePath=off log --date=format:'%F %T'"
# These write the rows of the tables that are not files.
_ROWS = {
    "files": rf"{FIND} -printf '%P\t%s\t%TF %TH:%TM:%.2TS\n'",
    "commits": f"{_LOG} --format='%h%x09%ad%x09%an%x09%s'",
    "changes": f"{_LOG} --name-only --format='/%h%x09%ad%x09%an' "
    r"""| awk -F'\t' '/^\// {h=substr($1, 2); by=$2 FS $3; next} NF {print h FS $0 FS by}'""",
}
MIXED = "is compared as text, since not all of it is numbers"
# A column is of numbers only if all of it is: `007` and the hash `12e4567` must stay as they are.
_QUERY = rf"""import csv, re, sqlite3, sys
db, sys.tracebacklimit = sqlite3.connect(""), 0
number = re.compile(r"[-+]?(?!0\d)(\d*\.?\d+|\d\d?\d?(,\d\d\d)+(\.\d+)?)([eE][-+]\d+)?").fullmatch
blank = re.compile(r"(?i)|-|n/?a|nan|null|none").fullmatch
for table, file, columns, separator, skip in zip(*[iter(sys.argv[2:])] * 5):
    names, text = columns.split(), open(file, encoding="utf-8-sig", errors="replace", newline="")
    quoting = csv.QUOTE_NONE if file.startswith("/") else csv.QUOTE_MINIMAL
    rows = [*filter(None, csv.reader(text, delimiter=separator, quoting=quoting))][int(skip):]
    kinds, data = [], []
    for n, name in enumerate(names):
        cells = ["".join(row[n:n + 1]).strip() for row in rows]
        if separator == ";":  # where that parts the cells, a comma is the decimal point
            cells = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in cells]
        numbers = [bool(number(cell)) for cell in cells if not blank(cell)]
        if numbers and all(numbers):
            cells = ["" if blank(cell) else cell.replace(",", "") for cell in cells]
        elif 2 * sum(numbers) > len(numbers) and name != "hash" and name in sys.argv[1].lower():
            print(name, "{MIXED}.", file=sys.stderr)
        kind = "NUMERIC" if numbers and all(numbers) else "TEXT"
        kinds.append("`%s` %s COLLATE NOCASE" % (name, kind))
        data.append([cell or None for cell in cells])
    db.execute("CREATE TABLE `%s` (%s)" % (table, ",".join(kinds)))
    db.executemany("INSERT INTO `%s` VALUES (%s)" % (table, ",".join("?" * len(names))), zip(*data))
found = db.execute(sys.argv[1])
for row in found:
    print(", ".join("%s: %s" % (about[0], value) for about, value in zip(found.description, row)))
"""


def command(query: str, survey: Survey) -> str:
    """Only the tables that the query names are loaded."""
    words = set(re.findall(r"\w+", query.lower()))
    before, loaded = [], []
    for name, table in survey.tables.items():
        if name in words:
            file = table.file or f"/tmp/{name}.tsv"
            before += [] if table.file else [f"{_ROWS[name]} >{file}"]
            loaded += [name, operand(file), quote(" ".join(table.columns))]
            loaded += [quote(table.separator), str(int(table.has_headings))]
    if not loaded:
        raise Invalid(f"The SQL tables are: {', '.join(survey.tables)}. Search the other files.")
    return "; ".join([*before, " ".join(["python3 -Ic", quote(_QUERY), quote(query), *loaded])])


def gist(line: str) -> str:
    """What a command asks, without the program that runs a query."""
    _, program, arguments = line.partition(f"python3 -Ic {quote(_QUERY)} ")
    try:
        query, *tables = split(arguments) if program else [line]
    except ValueError:  # not of our making
        return line
    return " ".join([query, *tables[1::5]])
