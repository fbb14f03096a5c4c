"""The ready-made commands, run by a real shell, and how a turn comes to offer them."""

import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from hotgraph.base.completion import Completion
from hotgraph.base.errors import Invalid
from hotgraph.base.result import Outcome, Result
from hotgraph.base.spec import Spec
from hotgraph.mind import survey
from hotgraph.mind.prompt_steps import STEPS
from hotgraph.mind.state import Mail, Reach, State
from hotgraph.mind.turn import turn
from hotgraph.mind.verdict import judge

FILES = {
    "bird list.csv": "bird,colour,grams\nwren,brown,9\nrook,black,310\ncoot,black,800\n",
    "late.csv": 'a,b\n007,2\n"3,4",5\n',
    "feeder.log": "rook ate 14040\nwren ate 404\nrook left 7\n",
    "hide/plan.txt": "The map is in hide/map.txt\n",
    "hide/map.txt": "pond: 61 steps\n",
    "-rf": "x",
}
NAMES = sorted(FILES, key=lambda name: ("/" in name, name))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SECONDS", 100)
    for day, (name, text) in enumerate(FILES.items(), 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (day * 86400,) * 2)
    return tmp_path


def after(state, spec):
    folder = state.granted.read[0]
    done = subprocess.run(["sh", "-c", spec.run], cwd=folder, capture_output=True, errors="replace")
    streams = {"stdout": done.stdout, "stderr": done.stderr, "exit_code": done.returncode}
    result = Result(ticket=f"T{len(state.mail)}", outcome=Outcome.EXITED, **streams)
    mail = Mail(id=result.ticket, sender="G", to="A", verb="RESULT", spec=spec, result=result)
    return replace(state, mail=(*state.mail, mail))


def asked(folder, text="?"):
    question = Mail(id="1", sender="OPERATOR", to="A", verb="ASK", body=text)
    state = State(name="A", mail=(question,), granted=Reach((str(folder),)))
    return after(state, Spec(run=survey.command(text), why=survey.WHY))


def looked(state, reply):
    return after(state, STEPS[next(iter(reply))].move(state, reply).spec)


def offered(prompt):
    shapes = (shape["properties"] for shape in prompt.schema.get("anyOf", [prompt.schema]))
    return {next(iter(shape)): next(iter(shape.values())).get("enum") for shape in shapes}


@pytest.mark.parametrize(
    ("reply", "start"),
    [
        ({"search": "ponds", "in": "."}, "./hide/map.txt:pond: 61"),
        ({"search": "the coot", "in": "bird list.csv"}, "coot,black,800\n"),
        ({"search": "late.csv", "in": "."}, "a,b\n"),
        ({"count": "404", "in": "feeder.log"}, "feeder.log:1\n"),
        ({"count": "ate rooks", "in": "feeder.log"}, "feeder.log:1\n"),
        ({"count": "rook", "in": "."}, "./feeder.log:2\n./bird list.csv:1\ntotal:3\n"),
        ({"commonest": "*", "in": "feeder.log"}, "rook, 2 times\nate, 2 times\n"),
        ({"show": "-rf"}, "x"),
        ({"files": "largest"}, "61 bytes ./bird list.csv\n"),
        ({"sql": "SELECT sum(grams) FROM bird_list WHERE colour = 'Black'"}, "sum(grams): 1110\n"),
        ({"sql": "SELECT bird FROM bird_list ORDER BY grams DESC"}, "bird: coot\nbird: rook"),
        ({"sql": "SELECT a FROM late ORDER BY b DESC"}, "a: 3,4\na: 007\n"),
        ({"sql": "SELECT path FROM files ORDER BY modified"}, "path: bird list.csv\n"),
        ({"sql": "SELECT count(*) FROM files WHERE path LIKE 'hide/%'"}, "count(*): 2\n"),
    ],
)
def test_a_look_prints_its_answer_first(folder, reply, start):
    result = looked(asked(folder), reply).mail[-1].result
    assert result.ok and result.stdout.lstrip().startswith(start)


def test_a_table_saved_by_a_spreadsheet_reads_the_same(folder):
    text = "\ufeffRing No.,1st Seen,1st seen\r\n\r\n4, x ,y\r\n,z\r\n6,w,v,extra\r\n"
    (folder / "hide" / "files.csv").write_bytes(text.encode())
    query = "SELECT avg(ring_no) AS n, max(_1st_seen) AS a, min(_1st_seen_) AS b FROM files_"
    assert looked(asked(folder), {"sql": query}).mail[-1].result.stdout == "n: 5.0, a: z, b: v\n"


@pytest.mark.parametrize(
    ("name", "text", "query", "printed"),
    [
        ("t.csv", "n\n9\n100\nNA\n20\n", "avg(n) AS x FROM t", "43.0"),
        ("t.csv", "n\n9\n100\n1e-05\n", "max(n) AS x FROM t", "100"),
        ("t.csv", 'n\n"1,200.00"\n300\n', "sum(n) AS x FROM t", "1500"),
        ("t.csv", "a;n\nx;1,5\ny;2\n", "sum(n) AS x FROM t", "3.5"),
        ("t.tsv", "\tn\tm\n0\t100\t1\n1\t200\t2\n", "sum(n) AS x FROM t", "300"),
        ("t.csv", "a,1\nb,2\nc,3\n", "sum(column2) AS x FROM t", "6"),
        ("t.csv", "a,2025\nb,2\n", "sum(_2025) AS x FROM t", "2"),
        ("t.csv", "long heading," * 30 + "n\n" + "," * 30 + "7\n", "n AS x FROM t", "7"),
        ("t.csv", "caf\xe9,n\na,9\n", "sum(n) AS x FROM t", "9"),
        ("order.csv", "group\nred\n", "group_ AS x FROM order_", "red"),
    ],
    ids=range(10),
)
def test_a_table_of_any_usual_shape_gives_the_right_figure(folder, name, text, query, printed):
    (folder / name).write_bytes(text.encode("latin-1"))
    result = looked(asked(folder), {"sql": f"SELECT {query}"}).mail[-1].result
    assert (result.stdout, result.stderr) == (f"x: {printed}\n", "")


def test_an_answer_from_a_column_that_is_only_mostly_numbers_says_so(folder):
    (folder / "t.csv").write_text("price\n9\n100\nask\n")
    state = looked(asked(folder), {"sql": "SELECT min(price) FROM t"})
    assert "price is compared as text" in judge("100.", state).warnings[0]


@pytest.mark.parametrize(("words", "count"), [("worker", 1), ("error", 2), ("2031-01-02 up", 1)])
def test_a_count_is_of_words_and_not_of_their_parts(folder, words, count):
    text = "worker KeyError\n2031-01-02T09:30 network up\nterror\nerrors 2031-01-021 up\n"
    (folder / "a:9.log").write_text(text)
    result = looked(asked(folder), {"count": words, "in": "."}).mail[-1].result
    assert result.stdout == f"./a:9.log:{count}\n"


def test_a_repository_has_tables_of_its_history(folder):
    git = ["git", "-C", folder, "-c", "user.email=a@b", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "-q"], check=True)
    for author, subject, path in [
        ("vole", 'Say "hi", twice', "hide"),
        ("shrew", "Feed", "late.csv"),
    ]:
        subprocess.run([*git, "add", path], check=True)
        subprocess.run([*git, "-c", f"user.name={author}", "commit", "-qm", subject], check=True)
    query = "SELECT subject, path FROM commits JOIN changes USING (hash) WHERE changed_by = 'vole'"
    assert looked(asked(folder), {"sql": query}).mail[-1].result.stdout.splitlines() == [
        f'subject: Say "hi", twice, path: hide/{name}.txt' for name in ("map", "plan")
    ]


def test_a_query_that_reads_no_table_is_not_run(folder):
    with pytest.raises(Invalid, match="tables are: files, bird_list, late"):
        looked(asked(folder), {"sql": "SELECT 42"})


def test_the_survey_finds_the_questions_words_but_not_in_hidden_files(folder):
    (folder / ".env").write_text("POND_KEY=hush\n")
    shown = next(turn(asked(folder, "Where are the ponds? $(touch x) `touch x`"))).messages[-1]
    assert "hide/map.txt:pond: 61 steps" in shown.content and "hush" not in shown.content
    assert not (folder / "x").exists()


@pytest.mark.parametrize("text", ["-v", "$(echo rook)", "'; echo rook; '", ".*", "/var/log"])
def test_what_is_searched_for_stays_text(folder, text):
    last = looked(asked(folder), {"count": text, "in": "feeder.log"}).mail[-1]
    assert (last.result.stdout, last.spec.read) == ("", (str(folder),))


@pytest.mark.parametrize(
    ("question", "steps"),
    [
        ("Which file is the oldest?", {"files": ["oldest"]}),
        ("Which map is the oldest?", {"sql": None}),
        ("How many birds are black?", {"sql": None}),
        ("How many left?", {"count": None}),
        ("Who ate the most?", {"commonest": ["ate"]}),
        ("Where is the pond?", {"search": None, "show": NAMES}),
    ],
)
def test_a_question_starts_with_a_look_that_suits_it(folder, question, steps):
    state = asked(folder, question)
    assert offered(next(turn(state))) == steps
    assert "run" in offered(next(turn(looked(state, {"show": "-rf"}))))


def test_an_order_may_start_with_any_command(folder):
    assert "run" in offered(next(turn(asked(folder, "Run the tests."))))


def test_with_no_folder_there_is_nothing_to_look_at(folder):
    state = State(name="A", mail=asked(folder, "Which units failed?").mail[:1])
    assert offered(next(turn(state))).keys() & {"search", "probe"} == {"probe"}


def test_a_poor_answer_follows_a_pointer_first(folder):
    running = turn(looked(asked(folder, "How far is it?"), {"show": "hide/plan.txt"}))
    next(running)
    prompt = running.send(Completion(json.dumps({"answer": "It is 5 steps."}), True))
    assert offered(prompt) == {"show": ["hide/map.txt"]}


def test_in_a_large_folder_the_names_that_the_question_speaks_of_are_shown(folder):
    for n in range(99):
        (folder / f"egg{n}").touch()
    prompt = next(turn(asked(folder, "What is on the map?")))
    assert "```\nhide/map.txt\n" in prompt.messages[-1].content
