"""Saves a call's live locals and its step on a durable frame, and rebuilds the call from them."""

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from flowengine.core.errors import CannotResume, UnsavableValue
from flowengine.core.frame import Frame
from flowengine.core.mentions import Mentions
from flowengine.core.rewriting import ATOMS, all_atoms
from flowengine.core.step import FlowStepBase
from flowengine.core.step_records import Packer, Unpacker, flat_call
from flowengine.workflows.bookmark import LEAVING, RESULT, SETBACK, Bookmark
from flowengine.workflows.loops import Items, is_savable
from flowengine.workflows.place import FILE, PLACE, Place
from flowengine.workflows.program import Activation, Site

if TYPE_CHECKING:
    from flowengine.workflows.definition import Workflow

STEP, _LATEST, _UNBOUND = "<step>", "<latest items>", "<unbound>"
_NOT_LOCALS = (STEP, _LATEST, _UNBOUND, PLACE, FILE, LEAVING, SETBACK, RESULT)
_UNSET: Any = object()


class WorkflowMentions(Mentions):
    """Adds what the body imports or defines for itself."""

    helpers: Activation | None = None
    of_run: Mapping[str, Any] = {}
    """The workflow's own visit and context, which a local may hold."""

    def values(self) -> dict[str, Any]:
        call = self.helpers
        if call is not None and call.program.helpers:
            self.given.update(
                (f"({name})", call.values[name]) for name in call.program.helpers & call.values.keys()
            )
        return super().values()

    def find(self, name: str) -> Any:
        if name in self.of_run:
            return self.of_run[name]
        call, local = self.helpers, name[1:].partition(")")[0]
        if call is not None and name[0] == "(" and local in call.program.helpers and local not in call.values:
            call.run_helpers([local])
        elif name.startswith("(self)") and "(self)" not in self.given:
            raise CannotResume(
                f"{self.label}() ran on an object that is not data, so was not saved; register the method of "
                "such an object, as in flows=[desk.review]"
            )
        return super().find(name)


class SavedBookmark(Bookmark):
    """For a durable run. Each local is kept under its own name, so one that has not changed costs nothing."""

    def __init__(self, frame: Frame, definition: "Workflow[Any, Any]", mentions: WorkflowMentions) -> None:
        super().__init__(frame, definition)
        self._mentions = mentions
        mentions.of_run = {"<visit>": frame, "<context>": frame.context}
        self._site: Site | None = None
        self._saved: dict[str, Any] = {}
        """The locals that the frame keeps, as the call has them."""
        self._spares = list(definition.parameter_names)
        """Kept even when they are not live, since edited code may start to use one."""

    @property
    def is_repaired(self) -> bool:  # type: ignore[override]
        """Whether the step is to be made again from today's code."""
        return STEP not in self.frame.kept

    def locals(self) -> dict[str, Any]:
        """The kept locals."""
        return {name: value for name, value in self.frame.kept.items() if name not in _NOT_LOCALS}

    def missing(self, needed: frozenset[str] | tuple[str, ...]) -> list[str]:
        """Those of the locals that the saved run has no word on."""
        known = {*self.frame.kept, *self.frame.kept.get(_UNBOUND, ()), *self.definition.assume}
        return sorted(set(needed) - known - self.program.helpers)

    def site(self) -> Site:
        """The saved pause in today's code. Raises `CannotResume` unless the run can go on from it."""
        place, name = Place.of(self.frame), self.definition.name
        pause = place.pause
        site = self.program.site_named(pause) or self.program.site_named(self.definition.renamed.get(pause))
        if site is None:
            names = ", ".join(repr(site.name) for site in self.program.sites)
            raise CannotResume(
                f"workflow {name!r} is paused at {pause!r}, which is gone (it has {names}); restore it, declare "
                f"@workflow(renamed={{{pause!r}: ...}}), or move the run with retry(id, from_step=...)"
            )
        if site.within != place.within:
            was, now = (" > ".join(within) or "no loop" for within in (place.within, site.within))
            raise CannotResume(
                f"workflow {name!r} is paused at {pause!r}, which was in `{was}` and is now in `{now}`; restore "
                f"that, or move the run with retry(id, from_step={site.name!r}, values={{...}})"
            )
        if missing := self.missing(site.live):
            raise CannotResume(
                f"workflow {name!r} now needs {', '.join(map(repr, missing))} after {pause!r}, which this run did "
                f"not save; declare @workflow(assume={{{missing[0]!r}: ...}}), or retry(id, values={{...}})"
            )
        return site

    def saved_step(self, unpacker: Unpacker | None = None) -> FlowStepBase | None:
        """The step that is yet to end, if any."""
        kept, last = self.frame.kept, self.frame.last
        if STEP not in kept or RESULT in kept or (last is not None and last.ended):
            return None
        if self._mentions.helpers is None:
            self._mentions.helpers = Activation(self.program, {})
        return (unpacker or Unpacker(self._mentions)).unpack_step(self.frame.kept[STEP])

    def load(self) -> Activation:
        """The saved call. Changes nothing on the frame."""
        site = self.site()
        call = self._mentions.helpers = Activation(self.program, {}, site)
        needed = site.makes_step_from.union(site.live) if self.is_repaired else frozenset(site.live)
        unset = self.frame.kept.get(_UNBOUND, ())
        call.run_helpers(site.helpers | (needed & self.program.helpers).difference(unset))
        unpacker = Unpacker(self._mentions)
        kept = self.locals()
        for name in kept.keys() - needed:  # A spare is no reason to hold a run.
            try:
                unpacker.unpack(kept[name])
            except CannotResume:
                del kept[name]
        values = {
            name: unpacker.unpack(value) for name, value in kept.items() if name not in self.program.helpers
        }
        assume = self.definition.assume
        call.assign(
            {name: deepcopy(assume[name]) for name in assume.keys() & needed if name not in unset} | values
        )
        call.step = self.saved_step(unpacker)
        return call

    def open(self, parameters: dict[str, Any] | None) -> Activation:
        self._mentions.note_values()
        call = self._mentions.helpers = super().open(parameters)
        return call

    def _reopen(self) -> Activation:
        call, kept = self.load(), self.frame.kept
        self._site = call.site
        self._saved = {name: call.values.get(name, _UNSET) for name in self.locals()}
        if call.step is not None:
            # The step has just been rebuilt, and it is this one whose changes must be saved.
            packer = Packer(self._mentions)
            self.frame.keep(STEP, packer.pack(call.step))
            packer.name_all(self._mentions.of_run)
            for name, value in self._saved.items():
                if value is not kept[name] and value is not _UNSET:
                    self.frame.keep(name, packer.pack(value))
            self.memo = kept[STEP]
        return call

    async def save(self, sent: Any, thrown: BaseException | None) -> None:
        frame, site = self.frame, self.call.site
        assert site is not None
        position, last, kept = frame.position, frame.last, {**frame.kept}
        self._move(site, sent, thrown)
        if STEP not in kept and last is not None and site is self._site:
            frame.keep(PLACE, kept[PLACE])  # After a repair, a nested workflow keeps its progress.
            frame.last = last
        if kept.get(FILE) != self.program.code.co_filename:
            frame.keep(FILE, self.program.code.co_filename)
        touched = self._site.read_until(site) if self._site else frozenset()
        self._site = site
        while True:
            try:
                self._keep_locals(site, touched, self._keep_step())
                return await frame.save()
            except UnsavableValue as error:
                name = getattr(error, "kept", "")
                gives_up = not self._do_without(name, site)
                if gives_up:
                    self._put_back(position, kept)
                    frame.last = last
                self._saved = dict.fromkeys(self.locals(), _UNSET)  # So that each is kept afresh.
                if gives_up:
                    raise self._placed(error, name, site) from error.__cause__

    def _do_without(self, name: str, site: Site) -> bool:
        """Drops a value that cannot be saved, unless the code needs it."""
        if name == SETBACK:  # It holds old locals, and only a retry would miss it.
            self.frame.discard(SETBACK)
        elif name in self._spares and name not in site.live:
            self._spares.remove(name)
        else:
            return False
        return True

    def _placed(self, error: UnsavableValue, name: str, site: Site) -> UnsavableValue:
        place = f"{self.program.code.co_filename}:{site.line}"
        is_operand = name in site.live and name[0] == "<" and not name.startswith(("<for ", "<finally"))
        hint = " (It stands left of the pause; pause on a line of its own first.)" if is_operand else ""
        return UnsavableValue(
            f"workflow {self.definition.name!r}, pause {site.name!r} ({place}): {error}{hint}"
        )

    def _keep_step(self) -> Packer | None:
        """Gives the packer that the locals must share with the step, if that took one."""
        packer = self.memo = None
        record = flat_call(self.call.step, self._mentions)
        if record is None:
            packer = Packer(self._mentions)
            try:
                record = self.memo = packer.pack_step(self.call.step)
            except UnsavableValue as problem:
                raise _unsavable(STEP, problem) from None
            packer.name_all(self._mentions.of_run)
        self.frame.keep(STEP, record)
        return packer

    def _keep_locals(self, site: Site, touched: frozenset[str], packer: Packer | None) -> None:
        """Keeps those that were assigned, or that `touched` says may have been changed in place."""
        frame, values, before = self.frame, self.call.values, self._saved
        kept = frame.kept
        saved: dict[str, Any] = {}
        latest: list[Any] = []
        for name in (*site.live, *self._spares):
            if name not in values or name in saved or name in self.program.helpers:
                continue
            value = saved[name] = values[name]
            is_kept = value is before.get(name, _UNSET) and value is kept[name]
            if type(value) in ATOMS:
                if not is_kept:
                    frame.keep(name, value)
            elif is_kept and isinstance(value, Items):
                index = name[:-1] + ": index>"
                latest += value.given(before[index], values[index])
            elif not is_kept or name in touched:
                packer = packer or self._new_packer()
                frame.keep(name, _packed(name, value, packer))
        for name in before.keys() - saved.keys():
            frame.discard(name)
        self._saved = saved
        # Saving a loop's latest items saves their changes, without reading all that it runs over.
        if not all_atoms(map(type, latest)):
            frame.keep(_LATEST, latest)
        elif _LATEST in kept:
            frame.discard(_LATEST)
        if unset := [name for name in site.live if name not in values]:
            frame.keep(_UNBOUND, tuple(unset))
        elif _UNBOUND in kept:
            frame.discard(_UNBOUND)

    def _new_packer(self) -> Packer:
        packer = Packer(self._mentions)
        packer.name_all(self._mentions.of_run)
        return packer


def _packed(name: str, value: Any, packer: Packer) -> Any:
    if isinstance(value, Items) and not is_savable(value):
        raise _unsavable(name, "it runs over an iterator or the like; loop over list(...) of it")
    try:
        return packer.pack(value)
    except UnsavableValue as problem:
        raise _unsavable(name, problem) from None


def _unsavable(name: str, problem: object) -> UnsavableValue:
    """Says which kept value is at fault, as `Frame.save` does."""
    error = UnsavableValue(f"Cannot save {'its step' if name == STEP else repr(name)}: {problem}")
    vars(error)["kept"] = name
    return error
