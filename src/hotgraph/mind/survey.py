"""The first look at a folder. No model chooses it, but it passes the gate like any command.

Without it a model guesses at file names and columns, and spends its first turns on the errors.
"""

import csv
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

import msgspec

from hotgraph.mind import wording
from hotgraph.mind.claims import stands_in, stems
from hotgraph.mind.state import Mail, State

# Only files of records are sampled, and no hidden one is searched: the others may hold secrets.
_LISTING = (
    "exec 2>&-; for level in '.git *' '*/*' '*/*/*'; do ls -dp -- $level; done | head -n 600; "
    "head -vn2 -- *.[ct]sv */*.[ct]sv *.log */*.log | grep -a . | cut -c-1000 | head -n 300"
)
_HITS = (
    'for word in {}; do echo "==> /$word <=="; '
    """timeout {} grep -rIi -m2 --exclude='.*' --exclude-dir='.?*' -Fe "$word" . """
    "| head -n 3 | cut -c3-200; done"
)
SECONDS = 1  # to search for one word
WHY = "a first look at the folder"
_NAMES, _SAMPLES, _WORDS = 30, 4, 8  # in a prompt
_RESERVED = re.compile(  # by SQLite
    "add|all|alter|and|as|autoincrement|between|case|check|collate|commit|constraint|create|default"
    "|deferrable|delete|distinct|drop|else|escape|except|exists|foreign|from|group|having|in|index"
    "|insert|intersect|into|is|isnull|join|limit|not|nothing|notnull|null|on|or|order|primary"
    "|references|returning|select|set|table|then|to|transaction|union|unique|update|using|values"
    "|when|where"
)


class Table(msgspec.Struct, frozen=True):
    columns: tuple[str, ...]
    file: str = ""
    separator: str = "\t"
    has_headings: bool = False


def _table(file: str, line: str) -> Table:
    separator = "\t" if file.endswith(".tsv") else max(",;", key=line.count)
    cells = next(csv.reader([line], delimiter=separator))
    # A year may head a column, but any other number is data.
    if any(re.fullmatch(r"(?!(?:19|20)\d\d$)-?[\d.]+", cell.strip()) for cell in cells):
        return Table(tuple(f"column{n + 1}" for n in range(len(cells))), file, separator)
    return Table(tuple(_identifiers(cells)), file, separator, has_headings=True)


def _identifiers(texts: Sequence[str]) -> list[str]:
    """Names that need no quoting in SQL, and that differ."""
    names: list[str] = []
    for text in texts:
        name = re.sub(r"^(?=\d|$)", "_", re.sub(r"\W+", "_", text.lower()).strip("_"))
        while name in names or _RESERVED.fullmatch(name):
            name += "_"
        names.append(name)
    return names


class Survey(msgspec.Struct, frozen=True):
    names: tuple[str, ...] = ()  # the shallow ones first; a folder's ends in /
    samples: dict[str, list[str]] = {}
    hits: dict[str, list[str]] = {}  # for the root of each of the question's words, a few lines

    @property
    def is_partial(self) -> bool:
        return len(self.names) > _NAMES or any(n.count("/") > 2 for n in self.names)

    @property
    def tables(self) -> dict[str, Table]:
        """What SQL can read: each file of comma- or tab-separated values, and the folder itself."""
        files = [file for file, lines in self.samples.items() if lines and file.endswith("sv")]
        tables = {"files": Table(("path", "bytes", "modified"))} if self.names else {}
        if ".git/" in self.names:
            tables["commits"] = Table(("hash", "date", "author", "subject"))
            tables["changes"] = Table(("hash", "path", "changed_at", "changed_by"))
        names = _identifiers([*tables, *(PurePosixPath(file).stem for file in files)])
        for name, file in zip(names[len(tables) :], files, strict=True):
            tables[name] = _table(file, self.samples[file][0])
        return tables

    def hits_for(self, text: str) -> list[str]:
        return [line for word in text.split() for line in self.hits.get(wording.root(word), ())]

    def named_in(self, text: str) -> list[str]:
        """Those that a text speaks of, as `the invoices` does of `2024/invoice.csv`."""
        words = stems(text)
        exact = {word.rstrip("./+-") for word in re.findall(r"[\w./+-]+", text)}
        paths = {name: PurePosixPath(name) for name in self.names if name != ".git/"}
        return [name for name, path in paths.items() if {str(path), path.name} & exact] or [
            name for name, path in paths.items() if (own := stems(path.stem)) and own <= words
        ]

    def spelled_out_in(self, text: str) -> list[str]:
        """Those whose name, with any ending, is in it."""
        return [name for name in self.named_in(text) if stands_in(PurePosixPath(name).name, text)]

    def chosen(self, question: str) -> list[str]:
        """As many as a prompt has room for, starting with those that the question speaks of."""
        # A folder is left to its files' names: shown alone, it draws every search to itself.
        parents = {f"{PurePosixPath(name).parent}/" for name in self.names}
        leaves = [name for name in self.names if name not in parents]
        if len(leaves) <= _NAMES:
            return leaves
        return list(dict.fromkeys([*self.named_in(question), *self.names]))[:_NAMES]

    def shown(self, question: str) -> str:
        lines = self.chosen(question)
        sampled = [name for name in lines if name in self.samples][:_SAMPLES]
        lines += ["(and more)"] * (len(lines) == _NAMES < len(self.names))
        tables = [
            f"{name}({', '.join(table.columns)})"
            for name, table in self.tables.items()
            if not table.file or table.file in lines
        ]
        for name in sampled:
            lines += [f"==> {name} <==", *(line[:200] for line in self.samples[name])]
        # The rarest words tell the most.
        hits = [line for each in sorted(self.hits.values(), key=len) for line in each]
        hits = [line for line in dict.fromkeys(hits) if line.partition(":")[2] not in lines][:6]
        lines += ["Some lines with the question's words:", *hits] * bool(hits)
        lines += [f"SQL tables: {', '.join(tables)}"] * bool(tables)
        return "\n".join(lines)


def command(question: str) -> str:
    roots = list(dict.fromkeys(map(wording.root, wording.subjects(question))))
    words = [word for word in roots if 2 < len(word) < 80][:_WORDS]
    return f"{_LISTING}; {_HITS.format(shlex.join(words), SECONDS)}"


def is_log(name: str) -> bool:
    return bool(re.search(r"(?:log|messages|\.out|\.jsonl)(?:[.-]\d+)?$", name))


def is_due(state: State) -> bool:
    """Once, when a person's question comes with a folder."""
    asked = [m.is_a_persons_question for m in state.mail] == [True]
    free = state.may_run and not state.remote
    return asked and free and bool(state.granted.read or state.granted.write)


def is_part(mail: Mail) -> bool:
    return bool(mail.spec and mail.spec.why == WHY and mail.spec.command.startswith(_LISTING))


def without(mail: Sequence[Mail]) -> list[Mail]:
    return [m for m in mail if not is_part(m)]


def taken(mail: Sequence[Mail]) -> Survey:
    text = next((m.result.stdout for m in mail if m.result and is_part(m)), "")
    listing, *samples = re.split(r"(?m)^==> (.*) <==$", text)
    pairs = zip(samples[::2], samples[1::2], strict=True)
    parts = {name: lines.strip("\r\n").splitlines() for name, lines in pairs if "\0" not in lines}
    return Survey(
        tuple(filter(None, listing.split("\n"))),
        {name: lines for name, lines in parts.items() if not name.startswith("/")},
        {name[1:]: lines for name, lines in parts.items() if name.startswith("/")},
    )
