"""Calls that reach the node together share their waits for the disk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.lowlevel
import msgspec

from hotgraph.base import durable
from hotgraph.base.errors import NotFound, Refused
from hotgraph.mail.envelope import Envelope
from hotgraph.mail.mailbox import Mailbox

if TYPE_CHECKING:
    from hotgraph.mail.post import Letter, Post


class Commit(msgspec.Struct, frozen=True):
    handled: Sequence["Letter"]
    stamped: Sequence[Envelope]


class Batch(msgspec.Struct):
    envelopes: list[Envelope] = []
    folders: list[Path] = []
    commits: dict[Mailbox, Commit] = {}
    homeless: Mapping[str, NotFound] = {}
    errors: dict[str, BaseException] = {}  # by kind of call, since the others' work is done

    @contextmanager
    def doing(self, kind: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.errors[kind] = error


class Batches:
    """Nobody waits for company: a batch is whoever came within one turn of the event loop."""

    def __init__(self, post: "Post") -> None:
        self._post = post
        self._open = Batch()

    async def deliver(self, stamped: Envelope) -> None:
        """For an envelope with a new id. It is on disk when this returns."""
        (batch := self._open).envelopes.append(stamped)
        await self._settle(batch, "deliver")
        if error := batch.homeless.get(stamped.id):
            raise error

    async def sync(self, folders: Sequence[Path]) -> None:
        (batch := self._open).folders.extend(folders)
        await self._settle(batch, "sync")

    async def commit(
        self, box: Mailbox, handled: Sequence["Letter"], stamped: Sequence[Envelope]
    ) -> None:
        """`Post.commit` for a move of this agent's. Those of a batch are committed as one."""
        self.catch_up(box)
        (batch := self._open).commits[box] = Commit(handled, stamped)
        await self._settle(batch, "commit")
        if box not in batch.commits:
            raise Refused(f"{box.name}'s mail was handled meanwhile; look at it again.")

    def catch_up(self, box: Mailbox) -> None:
        """What an agent does next must find its last move made."""
        if box in self._open.commits:
            self.close()

    async def _settle(self, batch: Batch, kind: str) -> None:
        await anyio.lowlevel.cancel_shielded_checkpoint()
        if batch is self._open:
            self.close()
        if kind in batch.errors:
            raise batch.errors[kind]

    def close(self) -> None:
        batch, self._open = self._open, Batch()
        with batch.doing("sync"):
            durable.sync(*filter(Path.is_dir, batch.folders))  # its agent may have gone since
        if batch.envelopes:
            with batch.doing("deliver"):
                batch.homeless = self._post.deliver(batch.envelopes)
        if batch.commits:
            with batch.doing("commit"):
                self._commit(batch.commits)

    def _commit(self, commits: dict[Mailbox, Commit]) -> None:
        """One whose mail has left the inbox is dropped, and holds up no other."""
        self._post.finish_cut_short()
        for box, commit in tuple(commits.items()):
            if not all(letter.path.exists() for letter in commit.handled):
                del commits[box]
        self._post.commit(
            [letter for commit in commits.values() for letter in commit.handled],
            [envelope for commit in commits.values() for envelope in commit.stamped],
        )
