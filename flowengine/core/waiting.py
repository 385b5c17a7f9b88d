"""Where the branches of a run wait for signals and times, and what happens when all of them do."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple

from flowengine.core.errors import FlowError
from flowengine.core.scope import Latch, Parked, Stopped
from flowengine.core.state import WAITING
from flowengine.core.visit import Visit

if TYPE_CHECKING:
    from flowengine.core.run import Run

SHORT_BACK_OFF = 1.0
"""A durable run sits out a back-off of up to this many seconds rather than park."""
_RECHECK = 60.0
"""A sleeper reads the clock at least this often, in case the machine was suspended."""
_FAKE_PATIENCE = 0.05
"""How long a sleep on a fake clock lets busy siblings reach their own waits before it moves the clock."""


class Letter(NamedTuple):
    """A signal."""

    number: int
    topic: str
    payload: Any
    sent_at: float


class Parking(NamedTuple):
    """What a parked run waits for."""

    due: float | None
    names: tuple[str, ...]
    mail: int
    """The mail count that the decision to park was based on."""


class _Waiter(Latch):
    __slots__ = ("hopeless", "limit", "name", "parks", "topics")

    def __init__(self, name: str, topics: Collection[str], limit: float | None, parks: bool) -> None:
        super().__init__()
        self.name, self.topics, self.limit, self.parks = name, topics, limit, parks
        self.hopeless = False


class WaitingRoom:
    """A run's mailbox and its blocked branches. Waking a waiter removes it at once, so `idle` never lies."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._lock = RLock()
        self._letters: dict[str, deque[Letter]] = {}
        self._waiters: dict[_Waiter, None] = {}
        self._by_topic: dict[str, OrderedDict[_Waiter, None]] = {}
        self._alarms: list[tuple[float, int, _Waiter]] = []
        self._serial = count(1)
        self.branches = 1
        self._staying = 0
        self._last_number = 0
        self.mail = 0
        self.parking: Parking | None = None

    @property
    def idle(self) -> bool:
        """Whether every branch of the run is waiting."""
        return len(self._waiters) == self.branches

    @property
    def names(self) -> tuple[str, ...]:
        """The steps that are waiting."""
        with self._lock:
            return tuple(dict.fromkeys(waiter.name for waiter in self._waiters))

    def post(self, topic: str, payload: Any) -> None:
        """Sends a signal to a run in memory."""
        with self._lock:
            self.deliver([Letter(self._last_number + 1, topic, payload, self._run.now())], self.mail + 1)

    def deliver(self, letters: Iterable[Letter], mail: int) -> None:
        """Takes in the letters not seen before."""
        with self._lock:
            for letter in letters:
                if letter.number > self._last_number:
                    self._last_number = letter.number
                    self._letters.setdefault(letter.topic, deque()).append(letter)
                    self._offer(letter)
            self.mail = max(mail, self.mail)

    def add_branches(self, number: int) -> None:
        """Counts branches that begin or, if negative, end."""
        with self._lock:
            self.branches += number
            self._check_idle()

    def wake_all(self) -> None:
        """Makes every waiter look again."""
        with self._lock:
            self._wake(list(self._waiters))

    async def wait(
        self, visit: Visit, topics: Collection[str], until: float | None, *, back_off: bool = False
    ) -> Letter | None:
        """See `Frame.wait`. Raises `Stopped` on a cancel or a missed deadline, and `Parked`."""
        run, scope, journal = self._run, visit._scope, self._run.journal
        limit = until
        if scope.deadline is not None and (until is None or scope.deadline < until):
            limit = scope.deadline
        if visit._began is None:
            visit._began = run.now()
        noted = fetched = parked = False
        try:
            while True:
                if scope.cancelled:
                    raise Stopped
                now = run.now()
                overdue = limit is not None and now >= limit
                waiter = None
                with self._lock:
                    letter = self._take(topics, limit, visit._began)
                    if letter is None and not overdue and not run.halting and (noted or journal is None):
                        brief = back_off and run.fake_clock is None and (limit or 0) - now <= SHORT_BACK_OFF
                        waiter = self._seat(_Waiter(visit.step_name, topics, limit, not brief))
                if letter is not None:
                    return letter if journal is None else journal.consume(visit, letter)
                if waiter is not None:
                    await self._block(visit, waiter, now)
                elif overdue:
                    if journal is not None and topics and not fetched:
                        fetched = True
                        await journal.fetch_mail(visit)  # one sent in time wins, however late we look
                    elif limit == until and (scope.deadline is None or visit._began < scope.deadline):
                        return None
                    else:
                        scope.miss_deadline()
                elif journal is not None and not noted:
                    noted = True
                    journal.listen(topics)
                    await journal.stage(visit)
                else:
                    raise Parked
        except Parked:
            parked = True
            raise
        finally:
            with self._lock:  # it may have been woken for a letter that it did not take
                for topic in topics:
                    if topic in self._letters:
                        self._offer(self._letters[topic][0])
            if journal is not None and topics and not parked:
                journal.unlisten(topics if noted else (), topics)

    async def _block(self, visit: Visit, waiter: _Waiter, now: float) -> None:
        run = self._run
        timeout = None if waiter.limit is None else min(waiter.limit - now, _RECHECK)
        hurries = run.fake_clock is not None and run.journal is None and not waiter.topics
        if run.fake_clock is not None and timeout is not None:
            timeout = _FAKE_PATIENCE
        if run.is_latest:
            visit._spec.mark = (run.latest, WAITING, None)
        try:
            if not waiter.is_set and run.journal is not None and run.journal.staged:
                await run.journal.flush(visit)
            if not await visit._scope.wait(waiter, timeout) and hurries and not visit._scope.cancelled:
                with self._lock:
                    self._advance()
        finally:
            with self._lock:
                self._wake([waiter])
        if run.is_latest and not run.halting:
            visit._spec.mark = run.running
        if waiter.hopeless:
            raise FlowError(
                f"step {visit.step_name!r} waits for a signal, but nothing can send one to execute(data). "
                "Use start(data), which gives a run with signal(), or an Engine."
            )

    def _take(self, topics: Collection[str], limit: float | None, began: float) -> Letter | None:
        waiting = [self._letters[topic][0] for topic in topics if topic in self._letters]
        if not waiting:
            return None
        letter = min(waiting, key=lambda letter: letter.number)
        # A letter sent at the very deadline is late, unless the wait allowed no time at all.
        if limit is not None and letter.sent_at >= limit and not letter.sent_at == limit <= began:
            return None
        self._letters[letter.topic].popleft()
        if not self._letters[letter.topic]:
            del self._letters[letter.topic]
        return letter

    def _offer(self, letter: Letter) -> None:
        """Wakes the longest waiter that the letter is in time for. Waking all would cost a wide block dearly."""
        waiters = self._by_topic.get(letter.topic)
        while waiters:
            waiter = next(iter(waiters))
            self._wake([waiter])
            if waiter.limit is None or letter.sent_at < waiter.limit:
                return

    def _seat(self, waiter: _Waiter) -> _Waiter:
        self._waiters[waiter] = None
        self._staying += not waiter.parks
        for topic in waiter.topics:
            self._by_topic.setdefault(topic, OrderedDict())[waiter] = None
        if waiter.limit is not None and self._run.fake_clock is not None and self._run.journal is None:
            heapq.heappush(self._alarms, (waiter.limit, next(self._serial), waiter))
        self._check_idle()
        return waiter

    def _wake(self, waiters: Iterable[_Waiter]) -> None:
        for waiter in waiters:
            if waiter in self._waiters:
                del self._waiters[waiter]
                self._staying -= not waiter.parks
                for topic in set(waiter.topics):
                    del self._by_topic[topic][waiter]
                    if not self._by_topic[topic]:
                        del self._by_topic[topic]
                waiter.set()

    def _check_idle(self) -> None:
        run = self._run
        if not self.idle or run.halting:
            return
        if run.journal is not None:
            if not self._staying:
                limits = [waiter.limit for waiter in self._waiters if waiter.limit is not None]
                self.parking = Parking(min(limits, default=None), self.names, self.mail)
                run.halt()
        elif not self._advance() and not run.reachable and all(w.limit is None for w in self._waiters):
            for waiter in self._waiters:
                waiter.hopeless = True
            self.wake_all()

    def _advance(self) -> bool:
        """Moves a fake clock to the earliest alarm, and wakes that waiter."""
        while self._alarms:
            limit, _, waiter = heapq.heappop(self._alarms)
            if waiter in self._waiters:
                clock = self._run.fake_clock
                gap = datetime.fromtimestamp(limit, UTC) - clock.now()
                if gap > timedelta(0):
                    clock.advance(microseconds=gap // timedelta(microseconds=1))
                self._wake([waiter])
                return True
        return False
