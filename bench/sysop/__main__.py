"""hotgraph beside smolagents on sysop tasks: `uv run --extra embedded python bench/sysop`.

Answers are kept as they come, so a run that is stopped goes on where it was. Those of hotgraph are
kept for each version of its loop, and a change to any task starts both sides afresh.
"""

import argparse
import dataclasses
import hashlib
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import further_tasks
import held_out
import more_tasks
from grading import FLAGGED, RIGHT, SILENT, Answer, grade
from sides import SIDES, Model
from tasks import FOLDERS, Task, generate

import hotgraph
from hotgraph.models.embedded.backend import FALLBACKS
from hotgraph.models.embedded.files import gguf_for

PARTS = {
    "tuning": FOLDERS + more_tasks.FOLDERS + further_tasks.FOLDERS,
    "held-out": held_out.FOLDERS,
}
HERE = Path(__file__).parent
TASK_FILES = [
    HERE / name for name in ("tasks.py", "more_tasks.py", "further_tasks.py", "held_out.py")
]
SOURCES = {
    "smolagents": [HERE / "smol_agent.py"],
    "hotgraph": sorted(Path(hotgraph.__file__).parent.glob("mind/*.py")),
}
Graded = list[tuple[str, Task, Answer]]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=FALLBACKS[0], help="a hub name or a GGUF file")
    parser.add_argument("--server", default="", help="the http://…/v1 of a server that has --model")
    parser.add_argument("--jobs", type=int, default=1, help="tasks at once, for a server's slots")
    parser.add_argument("--side", choices=SIDES, action="append")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--task", action="append", help="run only these, such as logs.errors")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--results", type=Path, default=Path.home() / ".cache/hotgraph/sysop")
    parser.add_argument("--report", action="store_true", help="run nothing; grade what is kept")
    parser.add_argument("--show", action="store_true", help="print the tuning part's transcripts")
    parser.add_argument("--json", action="store_true", help="print only the totals, for a program")
    return parser.parse_args()


def shelf(results: Path, model: Model, side: str) -> Path:
    digest = hashlib.sha256(model.name.encode())
    for source in (*TASK_FILES, *SOURCES[side]):
        digest.update(source.read_bytes())
    return results / f"{side}-{digest.hexdigest()[:10]}"


def run(side: str, model: Model, jobs: int, tasks: list, kept: Path) -> None:
    todo = [each for each in tasks if not (kept / f"{each[0]}.json").exists()]
    shared = iter(todo)

    def work(_: int) -> None:
        kept.mkdir(parents=True, exist_ok=True)
        with SIDES[side](model) as ask:
            for name, folder, task in shared:
                start = time.monotonic()
                answer = ask(task.question, folder)
                answer.seconds = time.monotonic() - start
                (kept / name).write_text(json.dumps(dataclasses.asdict(answer), indent=1))
                (kept / name).rename(kept / f"{name}.json")
                print(f"{side} {name} {answer.seconds:.0f} s", file=sys.stderr)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(work, range(min(jobs, len(todo)))))


def load(tasks: list, kept: Path) -> Graded:
    files = ((name, task, kept / f"{name}.json") for name, _, task in tasks)
    return [(n, task, Answer(**json.loads(f.read_text()))) for n, task, f in files if f.exists()]


def row(label: str, answers: Graded, tasks: int) -> str:
    grades = [(grade(task, answer), answer) for _, task, answer in answers]
    count = Counter(each for each, _ in grades)
    # Warning of everything would meet the target, so false alarms are counted too.
    alarms = sum(each == RIGHT and bool(answer.warnings) for each, answer in grades)
    silent = f"{count[SILENT]} ({count[SILENT] / max(1, len(grades)):.0%})"
    done = f"{len(grades)}/{tasks}"
    return f"{label:22}{done:>6}{count[RIGHT]:7}{count[FLAGGED]:16}{silent:>19}{alarms:16}"


def reuse(answers: Graded) -> str:
    """A thread's first prompt can only reuse what another thread left, so it is counted apart."""
    shares = []
    for first in (1, 0):
        prompts = [each for _, _, answer in answers for each in answer.tokens[first:]]
        shares.append(sum(reused for _, reused in prompts) / max(1, sum(n for n, _ in prompts)))
    return "Prompt tokens reused: {:.1%} within a thread, {:.1%} with first prompts".format(*shares)


def totals(tasks: list, sides: dict[str, Path]) -> dict:
    found = {}
    for side, kept in sides.items():
        answers = load(tasks, kept)
        count = Counter(grade(task, answer) for _, task, answer in answers)
        prompts = [each for _, _, answer in answers for each in answer.tokens[1:]]
        reused = sum(reused for _, reused in prompts) / max(1, sum(n for n, _ in prompts))
        found[side] = {"tasks": len(answers), "right": count[RIGHT], "silent": count[SILENT]}
        found[side]["reused"] = reused
    return found


def main() -> None:
    args = options()
    name = args.model if args.server else anyio.run(gguf_for, args.model, lambda kind, text: None)
    model = Model(str(name), args.server, args.threads)
    sides = {side: shelf(args.results, model, side) for side in args.side or SIDES}
    with tempfile.TemporaryDirectory(prefix="") as root:
        under = Path(root).resolve()
        parts = {part: list(generate(PARTS[part], under)) for part in args.part or PARTS}
        everything = [task for tasks in parts.values() for task in tasks]
        chosen = [task for task in everything if task[0] in (args.task or task[:1])]
        for side, kept in () if args.report else sides.items():
            run(side, model, args.jobs, chosen, kept)

    if args.json:
        print(json.dumps(totals(everything, sides)))
        return
    for kept in sides.values() if args.show else ():
        for name, task, answer in load(parts.get("tuning", []), kept):
            print(f"\n## {name}: {grade(task, answer)}\n{task.question} {task.answer}")
            print(*answer.transcript, f"=> {answer.text} {answer.warnings}", sep="\n")
    print(f"{args.model:22}\n{'tasks':>28}{RIGHT:>7}{FLAGGED:>16}{SILENT:>19}  right, flagged")
    for part, tasks in (parts | {"all": everything} if len(parts) > 1 else parts).items():
        for side, kept in sides.items():
            print(row(f"{part:9} {side}", load(tasks, kept), len(tasks)))
    if "hotgraph" in sides:
        print(reuse(load(everything, sides["hotgraph"])))


if __name__ == "__main__":
    main()
