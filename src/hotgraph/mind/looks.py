"""Ready-made commands for the usual ways to look at files.

A small model can tell that a question calls for a count, and still get the pipeline wrong. Here it
only picks the words. What comes out passes the gate like any other command.
"""

import re
from shlex import quote

from hotgraph.mind.survey import Survey, is_log
from hotgraph.mind.wording import root

_GREP = "grep -rIiP --exclude-dir='.?*'"
ANY = "*"  # in place of words, for all lines
FIND = "find . -type f ! -path '*/.*/*'"
_BY_SIZE = r"-printf '%s bytes %p\n' | sort -n"
_BY_AGE = r"-printf '%TF %TH:%TM:%.2TS %p\n' | sort"
FILES = {
    "largest": f"{_BY_SIZE}r",
    "smallest": _BY_SIZE,
    "newest": f"{_BY_AGE} -r",
    "oldest": _BY_AGE,
}
GIT = {
    "status": "git status",
    "branches": "git branch -avv",
    "tags": "git tag -n --sort=-creatordate",
    "remotes": "git remote -v",
}


def operand(name: str) -> str:
    if name.startswith("~/"):
        return f"~/{quote(name[2:])}"
    return quote(f"./{name}" if name.startswith("-") else name)


def _pattern(text: str, joiner: str = "", *, whole: bool = False) -> str:
    """For lines with all the words. `blocked` finds `BLOCK` too, and 404 doesn't find 14040."""
    patterns = []
    for word in text.split():
        word = re.sub(r"[][\\.*^$+?(){}|]", r"\\\g<0>", root(word) if word.isalnum() else word)
        # For a figure, `work` isn't in `network`, though `error` is in `KeyError`.
        start = "(?-i:(?<![a-z])|(?=[A-Z]))" * (whole and word[0].isalpha())
        start += r"(?<!\d)" * word[0].isdigit()
        patterns.append(start + word + r"(?!\d)" * word[-1].isdigit())
    if joiner or len(patterns) == 1:
        return f"-e {quote(joiner.join(patterns))}"
    return f"-e {quote('^' + ''.join(f'(?=.*{pattern})' for pattern in patterns))}"


def search(text: str, place: str, survey: Survey) -> str:
    """Failing lines with all the words: the file of that name, or lines with any of them."""
    # A setting needs the lines around it, and a record is whole without them.
    holders = [line.partition(":")[0] for line in survey.hits_for(text)] or list(survey.samples)
    places = holders if place == "." else [place]
    records = any(is_log(name) or name in survey.samples for name in places)
    grep = f"{_GREP}{'' if records else ' -C2'}"
    tries = [f"{grep} {_pattern(text)} {operand(place)}"]
    tries += [show(name) for name in survey.names if f"/{name}".endswith(f"/{text}")][:1]
    if len(words := [word for word in text.split() if len(word) > 2]) > 1:
        tries.append(f"{grep} {_pattern(' '.join(words), '|')} {operand(place)}")
    return " || ".join(tries)


def count(text: str, place: str) -> str:
    ranked = """awk -F: '{print $NF, $0}' | sort -rn | cut -d' ' -f2-"""
    total = """awk -F: '$NF {print; s+=$NF; n++} END {if (n>1) print "total:" s; exit !n}'"""
    return f"{_GREP} -Hc {_pattern(text, whole=True)} {operand(place)} | {ranked} | {total}"


def commonest(text: str, place: str) -> str:
    """A log has no headings to choose a column by, so this gives the top word of each."""
    return (
        f"{_GREP} -h {'.' if text == ANY else _pattern(text, whole=True)} {operand(place)} "
        "| awk '{for (n=1; n<=NF && n<=16; n++) print n, $n}' | sort | uniq -c "
        "| sort -k2,2n -k1,1rn "
        """| awk '!seen[$2]++ {print $3 ", " $1 " times"}' | grep ."""
    )


def show(file: str) -> str:
    return f"{'ls -p' if file.endswith('/') else 'cat'} {operand(file)}"


def files(order: str) -> str:
    return f"{FIND} {FILES[order]} | head -3"
