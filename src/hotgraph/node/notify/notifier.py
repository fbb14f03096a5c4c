"""An observer that tells the operator of what waits for them, unless they have dealt with it."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import anyio
import msgspec

from hotgraph.base import clock, durable, extras, stored
from hotgraph.base.address import OPERATOR
from hotgraph.base.check import Check
from hotgraph.base.errors import HotgraphError
from hotgraph.base.events import Event, Kind
from hotgraph.base.limits import NOTIFY_BACKLOG
from hotgraph.mail.envelope import read_envelope
from hotgraph.node.notify import news
from hotgraph.node.notify.config import NotifyConfig
from hotgraph.node.notify.outlet import REMEDY, Outlet

if TYPE_CHECKING:
    from hotgraph.node.node import Node

PAUSES_AT_THE_TERMINAL = 4  # a person in `ask` has this long to approve there


class Unsent(msgspec.Struct, frozen=True):
    """`unsent.json`, from a stop until the next start."""

    by_url: list[list[Event]]  # in the order of `urls`, so that a mended URL gets its own


class Notifier:
    def __init__(self, node: "Node") -> None:
        self._node, self._since = node, clock.now()
        self._config, self._missing = NotifyConfig(), ""
        self._outlets: list[Outlet] = []
        self._told: deque[str] = deque(maxlen=NOTIFY_BACKLOG)  # tickets on peers
        self._held: list[Event] = []  # not yet due
        self.configure(node.config.notify)

    def configure(self, config: NotifyConfig) -> None:
        missing = extras.missing("notify") if config.urls else ""
        if (config, missing) != (self._config, self._missing):
            unsent = self._close()
            self._config, self._missing = config, missing
            self._outlets = [
                Outlet(self._node, number, url, config.pause, self._write)
                for number, url in enumerate(() if missing else config.urls, 1)
            ]
            self._take_up(unsent)

    def _close(self) -> list[list[Event]]:
        for outlet in self._outlets:
            outlet.close()
        return [outlet.unsent for outlet in self._outlets]

    def _take_up(self, unsent: list[list[Event]]) -> None:
        for outlet, events in zip(self._outlets, unsent, strict=False):
            for event in events:
                outlet.add(event)

    @contextmanager
    def across_stops(self) -> Iterator[None]:
        """Enter it once the gate has taken up what waits, or that would pass for settled."""
        path = self._node.home.unsent
        with suppress(HotgraphError, OSError):  # the inbox and `pending` hold it all anyway
            if left := stored.find(path, Unsent):
                self._take_up(left.by_url)
                durable.remove(path)
        try:
            yield
        finally:
            if any(unsent := [events + self._held for events in self._close()]):
                with suppress(HotgraphError, OSError):
                    stored.save(path, Unsent(unsent))

    def observe(self, event: Event) -> None:
        if not self._outlets:
            return
        watched = event.thread in self._node.agents.watched
        if event.kind is Kind.DELIVERED and event.agent == OPERATOR and not watched:
            self._add(event)
        elif event.kind in (Kind.WAITING, Kind.STAGED) and self._is_new(event):
            self._held.append(event)
            self._node.tasks.start_soon(self._add_when_due, event, watched)

    def _is_new(self, event: Event) -> bool:
        """A node that restarts announces again all that still waits."""
        if event.node:
            new = event.ticket not in self._told
            self._told.append(event.ticket)
            return new
        job = self._node.gate.jobs.get(event.ticket)
        return bool(job and (event.kind is Kind.STAGED or job.request.since >= self._since))

    def _add(self, event: Event) -> None:
        for outlet in self._outlets:
            outlet.add(event)

    async def _add_when_due(self, event: Event, watched: bool) -> None:
        if event.kind is Kind.STAGED and (job := self._node.gate.jobs.get(event.ticket)):
            await job.ended.wait()  # its change isn't pending until it has let go of the copy
        await anyio.sleep(self._config.pause * PAUSES_AT_THE_TERMINAL * watched)
        self._held.remove(event)
        self._add(event)

    async def _write(self, events: Sequence[Event]) -> news.Message | None:
        node, box = self._node, self._node.post.boxes[OPERATOR]
        tickets = {event.ticket for event in events if event.ticket}
        pending = node.gate.approvals.pending() if tickets else []
        if any(event.node for event in events):
            pending += (await node.peering.pending())[0]
        found: list[news.News | None] = [news.of_pending(p) for p in pending if p.ticket in tickets]
        for event in events:
            if event.kind is Kind.DELIVERED:
                with suppress(HotgraphError, OSError):  # it has been read, and archived
                    path = box.inbox / box.file_name(event.envelope)
                    found.append(news.of_mail(read_envelope(path)))
        if wanted := [each for each in found if each and each.about in self._config.about]:
            return news.compose(
                wanted, node.config.name, node.console_url, quote=self._config.quote
            )
        return None

    def problems(self) -> list[str]:
        if self._missing:
            return [f"No notification is sent. {self._missing}"]
        failed = (outlet for outlet in self._outlets if outlet.problem)
        return [f"The last notification to {o.name} failed: {o.problem}. {REMEDY}" for o in failed]

    async def checks(self, *, send: bool = False) -> list[Check]:
        if self._missing:
            return [Check("notify", False, "Apprise is not installed", self._missing, needed=False)]
        console = self._node.console_url
        link = f"{console}/" if console else "It has no console to link to."
        test = news.Message(
            f"{self._node.config.name}: a test", f"This node can reach you.\n{link}"
        )
        checks: list[Check] = []

        async def check(outlet: Outlet) -> None:
            checks.append(await outlet.carry(test if send else None))

        async with anyio.create_task_group() as tasks:
            for outlet in self._outlets:
                tasks.start_soon(check, outlet)
        return sorted(checks, key=lambda check: check.name)
