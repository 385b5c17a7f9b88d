"""Remembers what can be undone, undoes it, and redoes it when a failed run is retried."""

from collections.abc import Collection
from itertools import islice
from typing import Any

import attrs

from flowengine.core import runner
from flowengine.core.composite import Composite
from flowengine.core.errors import CannotResume
from flowengine.core.frame import Frame
from flowengine.core.options import Options
from flowengine.core.result import Failure, Key, Outcome
from flowengine.core.revising import Revision
from flowengine.core.spec import Spec, code_flags
from flowengine.core.state import CANCEL, FAIL
from flowengine.core.step import FlowStepBase, bind
from flowengine.core.visit import Link, Visit


@attrs.define(eq=False)
class UndoEntry:
    """A visit whose step has an undo."""

    serial: int
    links: tuple[Link, ...]
    result: Any
    saved: dict[Any, Any]
    did_its_work: bool
    failures: tuple[Failure, ...] | None = None
    """Those of the undo, once it has run."""
    step: FlowStepBase | None = None
    """Not saved: after a restart it is found again by `links`."""


def identity(links: tuple[Link, ...]) -> str:
    """Tells a visit from every other of its run. That of an enclosing visit is a prefix of it."""
    return "".join(f"{link.key!r},{link.turn},{link.fallbacks}/" for link in links)


class UndoLog:
    """The entries of one run, oldest first."""

    def __init__(self, nonce: str) -> None:
        self._nonce = nonce
        self.entries: dict[str, UndoEntry] = {}
        self.serial = 0
        self.redo: dict[str, UndoEntry] = {}
        """Undone visits that a retry has yet to redo."""
        self.epochs: dict[str, int] = {}
        """How often a visit was undone or restarted. It changes the idempotency keys there and below."""

    def idempotency_key(self, links: tuple[Link, ...], undoing: bool) -> str:
        """See `Visit.idempotency_key`. Stored runs depend on this recipe."""
        from hashlib import blake2b  # late, to keep `import flowengine` quick

        levels = range(len(links) + 1) if self.epochs else ()
        epoch = sum(self.epochs.get(identity(links[:level]), 0) for level in levels)
        text = f"{self._nonce} {identity(links)} {epoch} {'undo' if undoing else 'do'}"
        return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()

    def remember(self, visit: Visit, step: FlowStepBase, did_its_work: bool = False) -> None:
        """Makes the visit the newest entry."""
        links = visit._links()
        name = identity(links)
        self.serial += 1
        self.entries.pop(name, None)
        self.entries[name] = UndoEntry(self.serial, links, visit.result, visit.saved, did_its_work, step=step)
        visit._undo_ids += (name,)

    def knows(self, visit: Visit) -> bool:
        """Whether the visit has an entry."""
        return identity(visit._links()) in self.entries

    def still_standing(self, visit: Visit) -> UndoEntry | None:
        """In a block that is being redone as a whole, the entry of a step whose own undo had failed."""
        entry = self.entries.get(identity(visit._links())) if self.redo else None
        return entry if entry is not None and entry.did_its_work else None

    def settle(self, visit: Visit, step: FlowStepBase, did_its_work: bool) -> None:
        """Gives a visit that has ended an entry, or none, as its end deserves."""
        went_wrong = visit.state is FAIL or visit.state is CANCEL
        if did_its_work or (went_wrong and visit._spec.options.undo_on_failure):
            self.remember(visit, step, did_its_work)
        elif self.entries and (name := identity(visit._links())) in self.entries:
            del self.entries[name]
            visit._undo_ids += (name,)

    def forget(self, visit: Visit) -> None:
        """Drops every entry, as a `Commit` does."""
        visit._undo_ids += tuple(self.entries)
        self.entries.clear()

    def reopen(self) -> None:
        """Prepares a retry: what was undone is to be redone."""
        undone = {name: entry for name, entry in self.entries.items() if entry.failures == ()}
        for name in undone:
            del self.entries[name]
            self.epochs[name] = self.epochs.get(name, 0) + 1
        for entry in self.entries.values():
            entry.failures = None
        # What an earlier retry had yet to redo is still owed, even if its redo failed and was undone.
        waiting = [*(pair for pair in undone.items() if pair[0] not in self.redo), *self.redo.items()]
        for entry in self.redo.values():
            entry.serial = self.serial = self.serial + 1
        # A step that failed is simply resumed, and a composite that completed runs again as a whole.
        owed = {name: entry for name, entry in waiting if entry.did_its_work}
        self.redo = {
            name: entry
            for name, entry in owed.items()
            if not any(identity(entry.links[:level]) in owed for level in range(len(entry.links)))
        }

    def restart(self, links: tuple[Link, ...], keys: Collection[Key]) -> None:
        """Notes that these children of the visit at `links` will run anew, so need no redo."""
        level, above, keys = len(links), identity(links), set(keys)
        for key in keys:
            name = identity((*links, Link("", key, 0, 0, None)))
            self.epochs[name] = self.epochs.get(name, 0) + 1
        self.redo = {
            name: entry
            for name, entry in self.redo.items()
            if not (name.startswith(above) and len(entry.links) > level and entry.links[level].key in keys)
        }


async def find_step(flow: FlowStepBase, entry: UndoEntry, frame: Frame | None = None) -> FlowStepBase:
    """The step of an entry. Raises `CannotResume` if today's code lacks it. With no frame, never suspends."""
    return entry.step if entry.step is not None else (await _find_levels(flow, entry, frame))[-1][-1]


async def _find_levels(flow: FlowStepBase, entry: UndoEntry, frame: Frame | None) -> list[list[FlowStepBase]]:
    """See `Revision.levels`."""
    levels = [[flow]]
    for link in entry.links:
        block, step = levels[-1][-1], None
        if isinstance(block, Composite) and frame is not None:
            step = await block.find_child(frame, link.key, link.memo)
        elif isinstance(block, Composite):
            step = block.child(link.key, link.memo)
        levels.append([])
        for _ in range(link.fallbacks + 1):
            if step is None:
                path = "/".join(link.name for link in entry.links)
                raise CannotResume(f"step {path!r} is to be undone or redone, but is gone; restore it")
            levels[-1].append(step)
            step = step._flow_spec.options.on_error
    return levels


class _UndoStep(FlowStepBase):
    def __init__(self, step: FlowStepBase, entry: UndoEntry) -> None:
        original = step._flow_spec
        undo: Any = original.options.undo
        is_method = step._flow_options.undo is None
        options = Options(
            retry=original.options.retry,
            # The timeout of a wait or a block says nothing of how long one call may take.
            timeout=original.options.timeout if original.visit_type is Visit else None,
            inline=original.options.inline,
        )
        call = (lambda visit: bind(step, visit).do_undo()) if is_method else undo
        self._flow_spec = Spec(original.name, options, call, code_flags(undo))
        self._flow_spec.undone_result = entry.result


class _Replay(Composite):
    """Goes through entries one at a time, running a step for each as if at its original place."""

    def __init__(self, flow: FlowStepBase) -> None:
        self._flow = flow

    def check(self, frame: Frame) -> None:
        """Each step is looked for when its turn comes."""

    async def _run(self, frame: Frame, name: str, entry: UndoEntry, step: FlowStepBase) -> Outcome:
        frame._audience = frame._scope.run.audience
        work = frame.run(step, name)
        visit = frame.last
        assert visit is not None
        visit._origin = entry.links
        if isinstance(step, _UndoStep):
            visit._undoing = True
            if not visit.ended:
                visit.result = entry.result
                visit.__dict__.setdefault("saved", entry.saved)
        frame._undo_ids += (name,)
        return await work


class Unwind(_Replay):
    """Undoes the run's entries, newest first."""

    step_kind = "undo"

    async def drive(self, frame: Frame) -> None:
        for name, entry in reversed(list(frame._scope.run.undo_log.entries.items())):
            if entry.failures is None:
                step = await find_step(self._flow, entry, frame)
                if step._flow_spec.options.undo is not None:
                    outcome = await self._run(frame, name, entry, _UndoStep(step, entry))
                    entry.failures = outcome.failures
                    frame._undo_ids = (name,)
                    await frame.save()


class Redo(_Replay):
    """Runs again, oldest first, the steps that were undone before a retry."""

    step_kind = "redo"

    def __init__(self, flow: FlowStepBase, top: Frame) -> None:
        super().__init__(flow)
        self._top = top

    async def drive(self, frame: Frame) -> None:
        log = frame._scope.run.undo_log
        redone: dict[str, Revision] = {}
        for name, entry in list(log.redo.items()):
            levels = await _find_levels(self._flow, entry, frame)
            if name in log.entries and log.entries[name].did_its_work:  # redone by an earlier owner
                redone[name] = Revision(entry.links, levels, entry.result, log.entries[name].result)
                continue
            if any(revision.is_readable_by(entry.links) for revision in islice(reversed(redone.values()), 1)):
                await self._pass_results_on(frame, redone)
            step = levels[-1][-1]
            if step._flow_spec.options.when is not None:
                step = step.with_options(when=None)  # it held once, and the run went on from that
            outcome = await self._run(frame, name, entry, step)
            if outcome.failed or outcome.state is CANCEL:
                await self._pass_results_on(frame, redone)
                frame.adopt(outcome)
                return
            redone[name] = Revision(entry.links, levels, entry.result, outcome.result)
            if not (name in log.entries and log.entries[name].did_its_work):  # so nothing else records it
                await self._pass_results_on(frame, redone)
        await self._pass_results_on(frame, redone)

    async def _pass_results_on(self, frame: Frame, redone: dict[str, Revision]) -> None:
        """Many at a time, since each save writes a block's whole result."""
        changed = [at for revision in redone.values() for at in revision.apply(self._top, frame.context)]
        for visit in {id(visit): visit for visit in changed}.values():
            await runner.restage(visit)
        for name in redone:
            del frame._scope.run.undo_log.redo[name]
        frame._undo_ids = tuple(redone)
        redone.clear()
        await frame.save()
