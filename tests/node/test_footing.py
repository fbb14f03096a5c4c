import pytest

from hotgraph.base import durable
from hotgraph.base.home import Home
from hotgraph.node import footing


def test_only_a_start_after_a_crash_syncs_the_disk_and_drops_drafts(tmp_path, monkeypatch):
    home, synced, real = Home(tmp_path), [], durable.sync_file_system
    monkeypatch.setattr(durable, "sync_file_system", lambda folder: synced.append(real(folder)))
    home.lock.parent.mkdir()
    with footing.sure_footing(home):  # a new home
        home.spool.mkdir()
    with pytest.raises(SystemExit), footing.sure_footing(home):
        (home.spool / ".turn.json.7.tmp").touch()
        (home.spool / "turn.json").touch()
        raise SystemExit
    assert not synced
    with footing.sure_footing(home):
        assert len(synced) == 1
        assert [path.name for path in home.spool.iterdir()] == ["turn.json"]
