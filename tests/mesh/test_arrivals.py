import pytest

from hotgraph.base.limits import ATTACHMENTS
from hotgraph.mesh.arrivals import Arrivals
from hotgraph.mesh.messages import Piece

TEXT = b"---\nto: A\n---\nHello.\n"


@pytest.fixture
def got():
    return []


@pytest.fixture
def arrivals(tmp_path, got):
    return Arrivals(tmp_path, tmp_path / "threads", lambda envelope, _: got.append(envelope.body))


@pytest.mark.parametrize(
    ("file", "offset"),
    [("attachments/../x", 0), ("attachments/..", 0), ("/x", 0), ("attachments/x", 5), ("", -1)],
)
def test_an_envelope_never_arrives_without_a_file_that_was_refused(arrivals, got, file, offset):
    assert arrivals.take(Piece("one", "t", file, offset, b"x", last=False))
    assert arrivals.take(Piece("one", "t", "", 0, TEXT, last=True))
    assert not arrivals.take(Piece("two", "t", "", 0, TEXT, last=True))
    assert got == ["Hello.\n"]


def test_a_piece_that_comes_again_after_its_file_was_moved_is_no_gap(arrivals, got, tmp_path):
    (tmp_path / "threads" / "t" / "attachments" / "one").mkdir(parents=True)
    assert not arrivals.take(Piece("one", "t", "attachments/x", 5, b"x", last=False))
    assert not arrivals.take(Piece("one", "t", "", 0, TEXT, last=True))
    assert got == ["Hello.\n"]


def test_attachments_are_counted(arrivals):
    pieces = (Piece("one", "t", f"attachments/{n}", 0, b"", False) for n in range(ATTACHMENTS + 1))
    assert [bool(arrivals.take(piece)) for piece in pieces] == [False] * ATTACHMENTS + [True]


def test_an_envelope_that_crashes_its_reader_is_refused(tmp_path):
    arrivals = Arrivals(tmp_path, tmp_path, lambda *_: 1 / 0)
    assert "ZeroDivisionError" in arrivals.take(Piece("one", "t", "", 0, TEXT, last=True))
