"""Which looks fit a question about a surveyed folder, and what their fields may hold."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hotgraph.base.result import Result
from hotgraph.mind import looks, reach, survey, wording
from hotgraph.mind.claims import values
from hotgraph.mind.prompt_steps import Step, one_of
from hotgraph.mind.survey import Survey


def suited(asked: str, seen: Survey) -> set[str]:
    """The names of the steps to start with."""
    holders = {line.partition(":")[0] for lines in seen.hits.values() for line in lines}
    named = {*seen.spelled_out_in(asked)}
    about = named or holders | {*seen.named_in(asked)}
    tables = {table.file for table in seen.tables.values()}
    history = ".git/" in seen.names and wording.HISTORY.search(asked)
    if wording.order(asked) and not history:
        return {"files"}  # the smallest models can't write SQL
    if ".git/" in seen.names and wording.REFS.search(asked):
        return {"git", "run"}
    if history or about & tables:
        return {"sql"}
    if wording.FILES.search(asked):  # "How many files" may be about what is in them
        return {"sql", "count"} if holders and wording.COUNTING.search(asked) else {"sql"}
    records = any(map(survey.is_log, about or seen.names))
    if wording.OFTEN.search(asked) and records:
        return {"count"} if wording.WHICH_FILE.search(asked) else {"commonest"}
    if wording.COUNTING.search(asked):  # "How many workers" may as well ask for a setting
        return {"count"} if records else {"count", "search", "show"}
    if records and (wording.RANKING.search(asked) or wording.ADDING.search(asked)):
        return {"run"}
    return {"search", "show"}


def choices(asked: str, seen: Survey, results: Sequence[Result]) -> dict[str, list[str]]:
    """For each field, the names that are known to be there, since a small model misspells them."""
    heard = [asked, *(result.stdout[:4000] for result in results)]
    paths = [v for v in values("\n".join(heard)) if "/" in v or re.search(r"\.[a-z]", v)]
    if not seen.is_partial:
        paths = reach.host_paths(" ".join(paths))
    named = [*seen.named_in(asked)[:8], *reach.host_paths(asked)]
    known = [name for name in (*named, *seen.chosen(asked), *paths[:16]) if name != ".git/"]
    found = [word for word in wording.conditions(asked) if seen.hits_for(word)]
    meant = [*seen.spelled_out_in(asked)[:8], *reach.host_paths(asked)] or ["."]
    return {
        "show": known,
        # A search of everything shows where else a word is. Figures are for the file that is meant.
        "in": meant,
        "search in": meant if seen.is_partial else [".", *reach.host_paths(asked)],
        "commonest": [*found, " ".join(found)] if found else [looks.ANY],
        "files": [order] if (order := wording.order(asked)) else [],
    }


def narrowed(step: Step, choices: Mapping[str, list[str]]) -> Step:
    # A lead has narrowed `show` already.
    free = [key for key, shape in step.fields.items() if key == "files" or "enum" not in shape]
    own = {key: choices.get(f"{step.name} {key}", choices.get(key)) for key in free}
    return replace(
        step, fields=step.fields | {key: one_of(each) for key, each in own.items() if each}
    )
