"""Which steps a model has to choose from. A small one does well only with few."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from hotgraph.base.address import SYSTEM
from hotgraph.mind import fitting, looks, reach, survey, wording
from hotgraph.mind.claims import stands_in
from hotgraph.mind.prompt_steps import (
    COMMANDS,
    ENDINGS,
    LOOKS,
    ON_FACTS,
    STEPS,
    Step,
    described,
    endings,
    one_of,
)
from hotgraph.mind.state import Mail, State, awaited, name_of, question, since_asked
from hotgraph.mind.stumbles import is_empty, stumbled, unmatched

_LEADS = 2  # for one question


def open_steps(state: State, *, unread: bool) -> list[Step]:
    """All that a reply may be."""
    if state.last_turn:
        return endings(state)
    results = [m.result for m in survey.without(state.mail) if m.result]
    printed = any(result.stdout or result.stderr for result in results)
    closed = {"more": not unread, "mint": not printed}
    closed |= dict.fromkeys(ON_FACTS, not state.facts) | dict.fromkeys(ENDINGS, True)
    closed |= dict.fromkeys(COMMANDS, not state.may_run)
    steps = [step for step in described(state) if not closed.get(step.name)]
    if awaited(state.mail):
        # A receipt is no reason to give up waiting, but word from someone else may be.
        heard = any(m.new and name_of(m.sender) != SYSTEM for m in state.mail)
        return [STEPS["done"], *(endings(state) if heard and question(state.mail) else ()), *steps]
    return steps if _must_look(state, has_result=bool(results)) else endings(state) + steps


def _current(state: State) -> list[Mail]:
    return survey.without(since_asked(state.mail))


def _must_look(state: State, *, has_result: bool) -> bool:
    """Given something to look at, it looks, and it doesn't give up at its first stumble."""
    if not (state.may_run and question(state.mail)):
        return False
    *earlier, last = _current(state)
    if stumbled(last) and not any(map(stumbled, earlier)):
        return not unmatched(last)  # to find nothing can be an answer
    given = state.granted.read or state.granted.write or state.granted.probes
    return bool(given) and not earlier and not has_result


def favoured(steps: Sequence[Step], state: State) -> list[Step]:
    """Those of the open steps that the schema offers.

    A question about a folder starts with a look that suits it: left free, a small model asks
    `netstat` for a port that is in a file. That costs a larger model a step at most.
    """
    seen, asked = survey.taken(state.mail), question(state.mail)
    if not (seen.names and asked):
        folders = (*state.granted.read, *state.granted.write, *state.allowed.read)
        has_files = folders or (asked and not asked.outside and reach.host_paths(asked.body))
        useless = {"sql"} if has_files else {*LOOKS}
        return [step for step in steps if step.name not in useless] or list(steps)
    results = [m.result for m in _current(state) if m.result]
    names = {step.name for step in steps}
    names -= {"git"} if ".git/" not in seen.names else set()
    if wording.ENQUIRY.search(asked.body):
        suited = fitting.suited(asked.body, seen)
        names -= {"sql", "commonest", "files"} - suited
        names -= {"ask", "tell"} if not state.others else set()
        names -= {"probe"} if not state.granted.probes else set()
        if len(_current(state)) == 1:
            names &= {*suited, *ENDINGS, "probe"}
        elif len(results) == 1 and results[0].stderr.startswith("sqlite3."):
            names &= {"sql"}
        elif len(results) == 1 and is_empty(results[0]) and any(seen.hits.values()):
            names &= {*suited, "search", "show"}  # the folder has some of the question's words
    offered = [step for step in steps if step.name in names]
    offered = offered or [step for step in steps if step.name in LOOKS] or list(steps)
    choices = fitting.choices(asked.body, seen, results)
    return [fitting.narrowed(step, choices) for step in offered]


def leads(state: State) -> list[Step]:
    """Unread files that the question or the last output points to, for an answer in doubt."""
    ran = [(m.spec, m.result) for m in _current(state) if m.spec and m.result]
    free = state.may_run and not state.last_turn and 0 < len(ran) <= _LEADS
    if not (free and (asked := question(state.mail)) and wording.ENQUIRY.search(asked.body)):
        return []
    # What grep puts before a line is only where it was.
    heard = asked.body + re.sub(r"(?m)^\./\S+?(?::|\.\w+-)", "\n", ran[-1][1].stdout[:4000])
    seen, read = survey.taken(state.mail), [spec.command for spec, _ in ran]
    if not re.match("grep|cat", read[-1]) or "|" in read[-1].split():
        return []  # it has worked something out, and a file's text won't better that
    files = [name for name in seen.names if not name.endswith("/") and stands_in(name, heard)]
    files = [name for name in files if not (survey.is_log(name) or name in seen.samples)]
    new = [name for name in files if not any(looks.show(name) in command for command in read)]
    return [replace(STEPS["show"], fields={"show": one_of(new[:8])})] if new else []
