"""One owner's hold on a run: what it has yet to write, and what the store has answered."""

from collections import deque
from collections.abc import Callable
from itertools import count

from flowengine.core.errors import StoreError
from flowengine.core.runtime import Runtime
from flowengine.core.scope import Latch
from flowengine.core.state import WAITING
from flowengine.durable import head as heads
from flowengine.durable.committer import Committer, Request
from flowengine.durable.store import Mail, Receipt, Release, Write

CONSUME, LISTEN, UNLISTEN = range(3)
MailChange = tuple[int, int | str]
"""One of those, and a letter's number or a topic."""


def _nothing(*_: object) -> None:
    pass


class Lease(Request):
    """It takes no lock. Each method leaves a sound state at every line, since Ctrl-C can land on any."""

    crashes = 0
    mail: Mail | None = None
    """The mailbox, as last read."""
    mail_count = 0
    is_over = False
    """Whether it was released, was taken over or failed."""
    released: Release | None = None
    error: StoreError | None = None
    on_mail: Callable[[Mail], None] = _nothing
    on_loss: Callable[[], None] = _nothing

    _wants_mail = False
    _made_progress = False
    _release: Release | None = None
    _sending: tuple[Write, tuple[int, ...]] | None = None

    def __init__(
        self,
        committer: Committer,
        on_end: Callable[["Lease"], None],
        id: str,
        number: int,
        token: str,
        version: int,
        head: bytes,
    ) -> None:
        self._committer, self._on_end = committer, on_end
        self.id, self.number, self.token, self._version, self._head = id, number, token, version, head
        self.staged: dict[int, tuple[heads.Change, list[MailChange] | None]] = {}
        """What is not yet on disk, oldest first."""
        self._serial = count()
        self._waiting: deque[Latch] = deque()
        self._served: list[Latch] = []

    def stage(self, change: heads.Change, mail_changes: list[MailChange] | None = None) -> None:
        self.staged[next(self._serial)] = change, mail_changes

    def write(self, runtime: Runtime | None = None) -> Latch:
        """Gives a latch that is set when all that is staged is on disk, or the lease is over."""
        latch = Latch()
        self._waiting.append(latch)
        self._committer.submit(self, runtime)
        if self.is_over:
            latch.set()
        return latch

    def write_here(self) -> bool:
        """Writes on this thread, if that keeps nobody waiting. False if `write` is needed after all."""
        return self._sending is None and self._committer.commit_here(self)

    def ask_for_mail(self) -> None:
        """Makes the next write read the mailbox."""
        self._wants_mail = True

    def ask_to_release(self, release: Release, *, progress: bool = False) -> None:
        """Makes the next write release the run, unless an earlier request is still to be answered."""
        self._made_progress |= progress
        self._release = self._release or release

    def take(self) -> Write | None:
        if self._sending is not None:
            return self._sending[0]
        while self._waiting:  # first, so that what each of them staged is in this write
            self._served.append(self._waiting.popleft())
        staged, release, wants_mail = self.staged.copy(), self._release, self._wants_mail
        if self.is_over or not (staged or release or wants_mail):
            return None
        write = Write(self.number, self.token, self._version + 1, self._head, self._made_progress)
        changes = []
        for change, mail_changes in staged.values():
            changes.append(change)
            if change[2]:  # a step has ended
                write.progress = True
            if mail_changes:
                _add_mail_changes(write, mail_changes)
        if release is not None:
            write.release = release
        elif wants_mail:
            write.read_mail, self._wants_mail = True, False
        # A parked run's history leaves the head, so that pruning can reach it.
        spills = release is not None and release.state is WAITING and heads.has_history(self._head, changes)
        if changes and not spills:
            spills = not heads.fits(self._head, changes)
            if not spills:
                write.head = heads.extended(self._head, changes)
                spills = len(write.head) > heads.LONGEST
        if spills:
            write.head, write.rows, write.history = heads.spilled(self._head, changes)
        self._sending = write, tuple(staged)
        return write

    def settle(self, receipt: Receipt | None) -> None:
        if receipt is False:
            self._end()
            return
        if self._sending is not None:
            write, serials = self._sending
            self._version, self._head = write.version, write.head
            if write.progress:
                self.crashes = 0
            if receipt is not True:
                assert isinstance(receipt, Mail)
                self.mail, self.mail_count = receipt, receipt.count
                if write.release is None:
                    self.on_mail(receipt)
                else:
                    self._release = None
            elif write.release is not None:
                self.released = write.release
                self._end()
            for serial in serials:
                self.staged.pop(serial, None)
            self._sending = None
        while self._served:
            self._served.pop().set()
        if self._waiting:
            self._committer.submit(self)

    def forfeit(self) -> None:
        """Stops writing and renewing, as a crash would."""
        self._end()

    def fail(self, error: StoreError) -> None:
        self.error = error
        self._end()

    def _end(self) -> None:
        self.is_over = True
        self._on_end(self)
        if self.released is None:
            self.on_loss()
        self.on_mail = self.on_loss = _nothing
        self._sending = None
        for latch in (*self._served, *self._waiting.copy()):
            latch.set()


def _add_mail_changes(write: Write, changes: list[MailChange]) -> None:
    if not isinstance(write.consumed, set):
        write.consumed, write.listen, write.unlisten = set(), set(), set()
    sets: tuple[set[int | str], ...] = (write.consumed, write.listen, write.unlisten)  # type: ignore[assignment]
    for kind, subject in changes:
        sets[kind].add(subject)
        if kind == UNLISTEN:
            sets[LISTEN].discard(subject)
