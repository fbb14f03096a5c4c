"""The site as a whole: missing parts, the kill switch, crashes, spares and leaks."""

import gc
import os
import select
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio
import pytest

from hotgraph.base.descriptors import pidfd_open
from hotgraph.base.errors import Refused, Unavailable
from hotgraph.base.limits import MIB, SPARE_CELLS
from hotgraph.base.result import Outcome
from hotgraph.sandbox import layout, spares, switch
from hotgraph.sandbox.site import open_site
from hotgraph.sandbox.switch import kill_all
from tests.harness import running
from tests.sandbox.harness import cgroups, execute, plan, processes, run, until

pytestmark = [pytest.mark.sandbox, pytest.mark.anyio]
NODE = r"""
import os, sys, anyio, pathlib
from hotgraph.base.spec import DEFAULT_SIZES, Spec
from hotgraph.sandbox.plan import make_plan
from hotgraph.sandbox.site import open_site

async def main(state, target):
    spec = Spec(run="setsid sleep 999 & echo; sleep 999", target=target, **DEFAULT_SIZES)
    plan = make_plan(spec, hidden=[], staged={}, toolchains=[], path=[])
    once = iter([b"running\n"])  # a shell that outlives its child by a moment prints `Killed`
    async def say(*_):
        os.write(1, next(once, b""))
    async with open_site(pathlib.Path(state)) as site, site.resident("T", plan) as resident:
        ending = await resident.run(spec.argv, env={}, cwd="", timeout=99, stdin=None, output=say)
    os.write(1, ending.outcome.encode())

anyio.run(main, *sys.argv[1:])
"""


@asynccontextmanager
async def node(state, target):
    command = [sys.executable, "-c", NODE, state, target]
    async with await anyio.open_process(command, stderr=None) as process:
        try:
            assert await process.stdout.receive() == b"running\n"
            yield process
        finally:
            if process.returncode is None:
                process.kill()


@pytest.mark.parametrize("target", ["sandbox", "host"])
async def test_residents_die_with_the_node_and_the_next_start_sweeps(site, tmp_path, target):
    async with node(tmp_path, target) as process:
        pids, left = processes(tmp_path), cgroups(tmp_path)
        process.kill()
    assert len(pids) >= 3
    await until(lambda: not any(map(running, pids)))
    assert all(map(Path.exists, left))
    async with open_site(tmp_path):
        assert not any(map(Path.exists, left))


@pytest.mark.parametrize("target", ["sandbox", "host"])
async def test_kill_all_works_while_the_node_hangs_and_spares_other_nodes(site, tmp_path, target):
    async with site.resident("T", plan()) as neighbour, node(tmp_path, target) as process:
        pids = processes(tmp_path)
        process.send_signal(signal.SIGSTOP)
        assert kill_all(tmp_path) == 1
        assert not any(map(running, pids))
        process.send_signal(signal.SIGCONT)
        assert await process.stdout.receive() == b"killed"
        await process.wait()
        assert (await execute(neighbour, "true")).exit_code == 0
    assert kill_all(tmp_path) == kill_all(tmp_path / "never started") == 0


async def test_kill_all_stops_a_resident_that_has_not_started(site):
    await run(site, "true")
    async with site.resident("T", plan()) as resident:
        assert kill_all(site.state) == 1
        assert (await execute(resident, "true")).outcome is Outcome.KILLED
    assert (await run(site, "true")).exit_code == 0


async def test_nothing_runs_without_a_kill_switch(site):
    record = site.state / "cgroups.json"
    saved = record.read_bytes()
    record.unlink()
    with pytest.raises(Unavailable, match="kill switch"):
        await run(site, "true")
    record.write_bytes(saved)


async def test_nothing_runs_without_a_meter(site):
    for folder in switch.recorded(site.state):
        os.rmdir(folder)
    with pytest.raises(Unavailable, match="without a meter"):
        await run(site, "true")


async def test_nothing_runs_without_bubblewrap_until_it_is_installed(site, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        async with open_site(tmp_path) as bare:
            with pytest.raises(Unavailable, match=r"without bubblewrap; .*bubblewrap"):
                await run(bare, "true")
            patch.undo()
            assert (await run(bare, "true")).exit_code == 0


async def test_nothing_runs_without_user_namespaces(site, tmp_path):
    """The node is put under a filter that refuses them, as a locked-down host would."""
    locked = """
from hotgraph.sandbox.seccomp import ALLOW, DENY, SyscallRule, equals, load_filter
load_filter(ALLOW, [SyscallRule(DENY, "clone unshare", (equals(0, 0x10000000, 0x10000000),))])
"""
    command = [sys.executable, "-c", locked + NODE, tmp_path, "sandbox"]
    result = await anyio.run_process(command, check=False)
    assert result.stdout == b""
    assert b"Unavailable: Nothing can run without user namespaces" in result.stderr


async def test_a_site_opens_where_there_is_no_linux(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    async with open_site(tmp_path) as site:
        with pytest.raises(Unavailable, match="need Linux"):
            await run(site, "true")


async def test_a_spare_is_fresh_and_has_its_own_limits(site, tmp_path, monkeypatch):
    monkeypatch.setattr(spares, "SPARE_SECONDS", 1000)
    for pids in (9, 9, 9, 1, 9):
        result = await run(site, "echo /tmp/*; : > /tmp/used; (echo forked)", pids=pids)
        assert result.stdout == "/tmp/*\n" + "forked\n" * (pids > 1)
    for name in "abcd":
        (tmp_path / name).mkdir()
        assert (await run(site, "ls ..", read=[tmp_path / name])).stdout == f"{name}\n"
    await until(lambda: cgroups(site.state))


@pytest.fixture
async def ahead(site, tmp_path, monkeypatch):
    """A folder whose next sandboxes are built, with `secret` in it hidden. Returns its fields."""
    monkeypatch.setattr(spares, "SPARE_SECONDS", 1000)
    (folder := tmp_path / "folder").mkdir()
    fields = {"read": [folder], "hidden": [folder / "secret"]}
    for _ in range(2):
        await run(site, "true", **fields)
    waiting = site._spares._waiting
    await until(lambda: sum(bool(spare.cell.own) for spare in waiting) == SPARE_CELLS)
    return fields


async def test_a_sandbox_built_ahead_shows_the_folder_as_it_is_now(site, ahead, monkeypatch):
    (ahead["read"][0] / "new").write_text("written since")
    built = site._spares._waiting[0].cell
    monkeypatch.setattr(built, "_host_mounts", select.poll())  # whatever else this host mounts
    async with site.resident("T", plan(**ahead)) as resident:
        assert resident.pids() == built.own
        assert (await execute(resident, "cat new")).stdout == "written since"


async def test_a_sandbox_is_built_ahead_with_what_is_attached_and_for_that_alone(
    site, tmp_path, monkeypatch
):
    monkeypatch.setattr(spares, "SPARE_SECONDS", 1000)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "name").write_text(name)
    for name in "aaab":
        attached = {"/dev/attached/x": str(tmp_path / name)}
        assert (await run(site, "cat /dev/attached/x/name", attached=attached)).stdout == name
    assert all(spare.shape for spare in site._spares._waiting)


async def test_a_sandbox_built_ahead_is_dropped_when_its_paths_change(site, ahead):
    (folder,) = ahead["read"]
    (folder / "secret").write_text("key")
    assert (await run(site, "cat secret", **ahead)).stdout == ""
    (folder / "secret").unlink()
    folder.rename(old := folder.with_name("old"))
    (folder / "another").mkdir(parents=True)
    assert (await run(site, "ls", **ahead)).stdout == "another\n"
    folder.rename(folder.with_name("older"))
    folder.symlink_to(old)
    with pytest.raises(Refused, match="has become a link"):
        await run(site, "true", **ahead)


async def test_a_folder_that_takes_a_long_search_is_not_searched_ahead(site, monkeypatch):
    monkeypatch.setattr(spares, "SPARE_SECONDS", 1000)
    monkeypatch.setattr(layout, "LONG_SEARCH", 1)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # where Landlock can't guard FIFOs
        for name in "ab":
            Path(folder, name).touch()
            await run(site, "true", read=[folder])
    assert [spare.shape for spare in site._spares._waiting] == [None] * SPARE_CELLS


@pytest.mark.parametrize("live", [True, False])
async def test_no_process_of_a_command_outlasts_its_result(site, live):
    heard = []

    async def output(stream, chunk):
        heard.append(chunk)

    for _ in range(3):  # the later ones are in a series
        async with site.resident("T", plan()) as resident:
            own, argv = resident.pids(), ["sh", "-c", "setsid sleep 999 & head -c 200000 /dev/zero"]
            options = {"env": {}, "cwd": "", "timeout": 90, "stdin": None, "live": live}
            assert (await resident.run(argv, output=output, **options)).exit_code == 0
            assert resident.pids() <= own and not resident.alive
    assert b"".join(heard) == bytes(3 * 200_000)


async def test_spares_expire(site, monkeypatch):
    monkeypatch.setattr(spares, "SPARE_SECONDS", 1000)
    for _ in range(2):
        await run(site, ["true"])
    monkeypatch.setattr(spares, "SPARE_SECONDS", 0.2)
    await until(lambda: cgroups(site.state))
    await until(lambda: not cgroups(site.state))


async def test_cancelling_at_any_moment_leaves_nothing(site, tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    async with open_site(tmp_path / "state") as own:
        for step in range(0, 24, 3):
            with anyio.move_on_after(step / 1000):
                await run(own, "sleep 99", read=[tmp_path] * (step % 2))
    assert not cgroups(own.state)
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(
    "runs", [12, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
)
async def test_runs_leak_nothing(site, tmp_path, runs):
    async def series(own, count):
        for _ in range(count):
            assert (await run(own, ["true"])).exit_code == 0

    def children():
        listed = subprocess.run(
            ["ps", "-o", "pid=", "--ppid", str(os.getpid())], capture_output=True
        )
        return len(listed.stdout.split())

    async def growth(own):
        tracemalloc.start()
        async with anyio.create_task_group() as tasks:
            for _ in range(2):
                tasks.start_soon(series, own, runs // 12)
        gc.collect()
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return grown

    before = len(os.listdir("/proc/self/fd")), children()
    async with open_site(tmp_path) as own:
        await series(own, runs - runs // 3)
        # A leak shows in both. Python's table of interned strings, 4 MB, is rebuilt in one at most.
        grown = min(await growth(own), await growth(own))
        await until(lambda: len({cgroup.name for cgroup in cgroups(tmp_path)}) <= 2 * SPARE_CELLS)
    assert grown < MIB / 2
    assert (len(os.listdir("/proc/self/fd")), children()) == before
    assert not any(map(os.path.exists, switch.recorded(tmp_path)))
    assert os.listdir(tmp_path) == ["cgroups.json"]


async def test_a_command_that_the_switch_keeps_from_forking_counts_as_killed(site, monkeypatch):
    async def pull(*_):
        with monkeypatch.context() as patch:  # pulled, but nothing is killed yet
            patch.setattr(switch, "KILL_SECONDS", 0)
            kill_all(site.state)
        pulled.set()

    async def afterwards():
        await pulled.wait()
        yield b"\n"

    pulled, argv = anyio.Event(), ["sh", "-c", "echo; read line; exit 254"]
    async with site.resident("T", plan()) as resident:
        ending = await resident.run(
            argv, env={}, cwd="", timeout=99, stdin=afterwards(), output=pull
        )
    assert ending.outcome is Outcome.KILLED


@pytest.mark.usefixtures("site")
async def test_a_sandbox_works_whichever_descriptors_the_node_holds(tmp_path):
    """It has a few under fixed numbers, and inherits others under the node's own."""

    async def hear(*_):
        pass

    (folder := tmp_path / "folder").mkdir()
    argv, how = ["bash", "-c", "cd /usr"], {"env": {}, "cwd": "", "stdin": None, "output": hear}
    for highest in range(225, 251):
        async with open_site(tmp_path / "state") as site:
            with ExitStack() as held:
                while held.enter_context(open(os.devnull, "rb", 0)).fileno() < highest:
                    pass
                async with site.resident("T", plan(read=[folder])) as resident:
                    ending = await resident.run(argv, timeout=99, tell_cwd=True, **how)
        assert (ending.exit_code, ending.cwd) == (0, "/usr"), highest


def test_a_kill_passes_over_a_leader_that_is_gone_while_its_group_lives(tmp_path):
    """Its number is still in use, and kernels differ in what they then say."""
    read, pipe = ["sh", "-c", "exec 3<&0; cat <&3 &"], subprocess.PIPE
    with subprocess.Popen(read, stdin=pipe, start_new_session=True) as leader:
        leader.wait()
        (tmp_path / "cgroup.procs").write_text(f"{leader.pid}\n")
        with pytest.raises(ProcessLookupError):
            pidfd_open(leader.pid)
        switch.kill_members(str(tmp_path), [leader.pid])
