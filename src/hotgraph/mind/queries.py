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
# A column is of numbers only if all of it is: `007` and the hash `12e4567` must stay as they are.
_QUERY = r"""import csv, re, sqlite3, sys
db, sys.tracebacklimit = sqlite3.connect(""), 0
number = re.compile(r"(-?(0|[1-9]\d*)(\.\d+)?)?").fullmatch
for table, file, columns in zip(*[iter(sys.argv[2:])] * 3):
    tabs = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if file.endswith(".tsv") else {}
    names, lines = columns.split(), csv.reader(open(file, errors="replace", newline=""), **tabs)
    rows = [[field.strip() for field in row + [""] * len(names)] for row in lines if row]
    rows = [row[:len(names)] for row in rows[not file.startswith("/"):]]
    kinds = ["NUMERIC" if all(number(r[n]) for r in rows) else "TEXT" for n in range(len(names))]
    typed = ",".join(f"`{name}` {kind} COLLATE NOCASE" for name, kind in zip(names, kinds))
    db.execute(f"CREATE TABLE `{table}` ({typed})")
    db.executemany(f"INSERT INTO `{table}` VALUES (" + ",".join(["nullif(?, char())"] * len(names))
                   + ")", rows)
found = db.execute(sys.argv[1])
for row in found:
    print(", ".join(f"{about[0]}: {value}" for about, value in zip(found.description, row)))"""


def command(query: str, survey: Survey) -> str:
    """Only the tables that the query names are loaded."""
    words = set(re.findall(r"\w+", query.lower()))
    before, loaded = [], []
    for name, table in survey.tables.items():
        if name in words:
            file = table.file or f"/tmp/{name}.tsv"
            before += [] if table.file else [f"{_ROWS[name]} >{file}"]
            loaded += [name, operand(file), quote(" ".join(table.columns))]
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
    return " ".join([query, *tables[1::3]])
