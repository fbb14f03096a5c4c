"""A home of ten times the usual size, beside an empty one."""

import os
import statistics
from collections.abc import Iterator
from functools import partial

import hotgraph
from bench.big_home import BUSIEST
from bench.conversation import HOPS, WAYS
from bench.gate import HOTGRAPH, true
from bench.meters import in_turns, milliseconds
from bench.rig import Rig, command
from bench.table import Row
from hotgraph.base.home import Home
from hotgraph.client import launch

STARTS = 7
PEER = "an empty home"


def start(home: Home) -> float:
    """From no process to the first envelope delivered."""

    def first_envelope() -> None:
        with hotgraph.connect(home.root) as client:
            client.send("OPERATOR", "NOTE", "Up.")

    try:
        return milliseconds(first_envelope)
    finally:
        launch.stop(home)


def _in(home: Home) -> dict[str, str]:
    return os.environ | {"HOTGRAPH_HOME": str(home.root)}


def measure(rig: Rig) -> Iterator[Row]:
    homes = rig.big_home(), rig.home("empty")
    os.sync()
    starts = [list(map(start, homes)) for _ in range(STARTS)]
    ours, theirs = map(statistics.median, zip(*starts, strict=True))
    yield Row("start, in a big home", ours, "ms", PEER, theirs, "< 2")

    big, empty = (rig.node(home).client for home in homes)
    for name in BUSIEST:
        empty.spawn(name, manual=True)
    for way, converse in WAYS.items():
        sides = (partial(converse, client, *BUSIEST) for client in (big, empty))
        ours, theirs = (time / HOPS for time in in_turns(*sides, turns=16, burst=2))
        yield Row(f"one hop by {way}, in a big home", ours, "ms", PEER, theirs, "≤ 1.2")
    listings = (command(HOTGRAPH, "agents", env=_in(home)) for home in homes)
    ours, theirs = in_turns(*listings, turns=5)
    yield Row("`hotgraph agents`, in a big home", ours, "ms", PEER, theirs)
    ours, theirs = in_turns(true(big.run), true(empty.run), burst=15)
    yield Row("admission, in a big home", ours, "ms", PEER, theirs, "≤ 1.2")
