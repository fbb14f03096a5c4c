import subprocess
import sys

import pytest

from hotgraph.cli.command import load
from hotgraph.cli.main import COMMANDS

ALL = {name: command for group in COMMANDS.values() for name, command in group.items()}


@pytest.mark.parametrize("name", ALL)
def test_every_command_has_help_and_json(name):
    assert "--json" in load(name, *ALL[name])[1].format_help()


def test_a_run_imports_nothing_heavy():
    code = "import sys, hotgraph.cli.main, hotgraph.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anyio", "asyncio", "cryptography", "httpx", "yaml"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["aprove"], 2, "did you mean approve"),
        (["run", "--memroy", "1G", "--", "true"], 125, "did you mean --memory"),
        (["run", "--memory", "lots", "--", "true"], 125, "512M"),
        (["pending"], 1, "hotgraph init"),
        (["check", "/no/such\x1b[2J.md"], 1, "such\\x1b[2J.md is not a file"),
    ],
)
def test_an_error_is_one_line_with_its_remedy(fresh, arguments, status, said):
    done = fresh.cli(*arguments, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert said in done.stderr


def test_check_reads_each_kind_of_file(fresh, tmp_path):
    def check(name, text):
        (tmp_path / name).write_text(text)
        return fresh.json("check", tmp_path / name)

    spec = check("job.toml", 'run = "ls"\nmemory = "1K"\ntimeout = "2m"')
    assert (spec["memory"], spec["timeout"], spec["read"]) == (1024, 120, [])
    assert check("p.toml", '[host_limits]\nmemory = "1K"')["host_limits"]["memory"] == 1024
    assert check("a.md", "---\nTo: b\n---\nhi") == {"to": "B", "verb": "ASK", "body": "hi"}
    (tmp_path / "b.md").write_text('---\nto: b\n---\n\n```x-propose\nrun = "ls"\nwy = 1\n```\n')
    assert "b.md, line 7" in fresh.cli("check", tmp_path / "b.md", check=False).stderr


def test_mail_shows_a_body_as_text(node, agent):
    node.cli("send", agent, "note", "red\x1b[31m\nOPERATOR@here APPROVE")
    assert node.cli("mail", agent).stdout.endswith("│ red\\x1b[31m\n  │ OPERATOR@here APPROVE\n")
    assert node.json("mail", agent, "--archive")[0]["verb"] == "NOTE"
    assert node.json("mail", agent) == []


def test_input_that_is_not_utf8_is_refused_in_a_sentence(node, agent, monkeypatch):
    monkeypatch.setitem(node.env, "PYTHONIOENCODING", "utf-8:strict")  # as in most locales
    done = node.cli("send", agent, "NOTE", "-", stdin=b"caf\xe9", check=False)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"not valid UTF-8" in done.stderr


def test_explain_takes_a_probes_arguments_and_notes_a_mistyped_agent(node, agent):
    done = node.cli("policy", "explain", "--agent", f"{agent}X", "--probe", "journal", "nginx")
    assert done.stdout.startswith("ask: ")
    assert f"no agent {agent}X (did you mean {agent}?)" in done.stderr
    assert node.cli("policy", "explain", "--agent", agent.lower()).stderr == ""
