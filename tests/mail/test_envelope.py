import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hotgraph.base.errors import Invalid
from hotgraph.base.limits import ENVELOPE_BYTES
from hotgraph.mail.body import fence, fences, read_proposals
from hotgraph.mail.envelope import Envelope, parse_envelope, read_envelope

CLEAN = '---\nto: "SCOUT"\nsubject: "Re: issue #12"\n---\nGrüße  \n\n---\n\tend'
text = st.text(st.characters(exclude_categories=["Cs"]), max_size=200)
prose = text.map(lambda body: body.replace("\r", "").replace("\0", ""))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("to:", "To:").replace("SCOUT", "scout").encode(),
        f"\n  \n{CLEAN}".encode(),
        CLEAN.replace('"', "").encode(),
        CLEAN.replace('"', "'").encode(),
        CLEAN.replace('"SCOUT"', "SCOUT  # the new one").encode(),
        CLEAN.replace("---\nto", "---  \n# a note\nto").encode(),
        CLEAN.replace('"Re: issue #12"', ">-\n  Re: issue\n  #12").encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_envelope(tmp_path, saved):
    (tmp_path / "NOTE.MD").write_bytes(saved)
    headers = {"to": "SCOUT", "subject": "Re: issue #12", "verb": "ASK"}
    assert read_envelope(tmp_path / "NOTE.MD") == Envelope(headers, "Grüße  \n\n---\n\tend")


@pytest.mark.parametrize("value", ["1e4056", "012345", "no", "null", "[urgent] disk", "*star", "{"])
def test_an_unquoted_value_is_never_retyped(value):
    assert parse_envelope(f"---\nto: A\nnote: {value}\n---\n", "file")["note"] == value


@given(st.dictionaries(st.sampled_from(["subject", "no", "on", "12", "x-my"]), text), prose)
def test_what_is_written_reads_the_same_here_and_in_yaml(extra, body):
    envelope = Envelope({"to": "A", "verb": "NOTE", **extra}, body)
    assert parse_envelope(envelope.text(), "file") == envelope
    assert yaml.safe_load(envelope.text().split("\n---\n")[0]) == envelope.headers


def _reading(text):
    try:
        return parse_envelope(text, "file")
    except Invalid as error:
        return str(error)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["to", "verb", "v", "id", "thread", "expires", "note"]),
            st.sampled_from(["", "a", " a ", "1", "2", "null", "a #b", "2030-01-01", "é: '", "\t"]),
        ),
        max_size=3,
    )
)
def test_the_short_cut_for_the_nodes_own_form_reads_what_the_long_way_does(pairs):
    lines = [f'{key}: "{value}"\n' for key, value in [*pairs, ("to", "b"), ("verb", "note")]]
    head = "".join(["---\n", *lines])
    assert _reading(f"{head}---\nbody") == _reading(f"{head}# the long way\n---\nbody")


@given(
    st.lists(st.sampled_from([*"-:\n \"'[{|>#&*\\", "---\n", "to", "to: A\n", "v"]), max_size=40)
)
def test_any_text_is_read_or_refused_with_a_reason(parts):
    try:
        assert parse_envelope("---\n" + "".join(parts), "file")["to"]
    except Invalid as error:
        assert str(error).startswith("file")


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (b"hello", "no front matter"),
        (b"---\nto: A\nhello", "never ends"),
        (b"---\ntoo: A\n---\n", "line 2: .*`too` meant"),
        (b"---\nto: A\nTo: B\n---\n", "line 3: `to` is given twice"),
        (b"---\nto: A, B\n---\n", "line 2: .*not an address"),
        (b"---\nto: A\nv: 2\n---\n", "upgrade hotgraph"),
        (b"---\nto: A\nthread: ../../keys\n---\n", "not an id"),
        (b"---\nto: A\n---\nGr\xfc\xdfe", "line 4: .*UTF-8"),
        (b"---\nto: A\nx: " + b"y" * 20_000 + b"\n---\n", "larger than 16 KiB"),
        (b"---\nto: A\n---\n" + b"y" * ENVELOPE_BYTES, "larger than 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, saved, said):
    (tmp_path / "a.md").write_bytes(saved)
    with pytest.raises(Invalid, match=said):
        read_envelope(tmp_path / "a.md")


BLOCK = '```x-propose\nrun = "ls"\n```\n'


@pytest.mark.parametrize(
    "body",
    [
        "".join(f"> {line}\n" for line in BLOCK.splitlines()),
        "- item\n\n" + "".join(f"  {line}\n" for line in BLOCK.splitlines()),
        "".join(f"    {line}\n" for line in BLOCK.splitlines()),
        f"````\n{BLOCK}````\n",
        f"<!--\n{BLOCK}-->\n",
    ],
)
def test_only_a_top_level_block_is_a_proposal(body):
    assert read_proposals(body, "body") == []
    assert [spec.run for spec in read_proposals(f"{body}\ntext\n\n{BLOCK}", "body")] == ["ls"]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_proposal_that_was_cut_short_is_not_run(ending):
    with pytest.raises(Invalid, match="never ends"):
        read_proposals(f'```x-propose\nrun = "ls"{ending}', "body")


@given(st.lists(st.sampled_from(["```", "~~~", "`", "\n", "x-propose", " ", "a"])).map("".join))
def test_nothing_escapes_a_fence(content):
    (block,) = fences(fence("stdout", content + "\n"))
    assert (block.tag, block.content, block.closed) == ("stdout", content + "\n", True)
