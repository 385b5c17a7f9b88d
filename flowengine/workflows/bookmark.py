"""Where a call of a workflow stands, kept on its frame so that a retry goes on from there."""

from typing import TYPE_CHECKING, Any

from flowengine.core.frame import Frame
from flowengine.workflows.place import PLACE, Place, put_place
from flowengine.workflows.program import Activation, Site
from flowengine.workflows.support import AFRESH

if TYPE_CHECKING:
    from flowengine.workflows.definition import Workflow

LEAVING, SETBACK, RESULT, _CALL = "<leaving>", "<setback>", "<result>", "<call>"


class Bookmark:
    """For a run in memory, which holds on to the locals as they are."""

    memo: Any = None
    is_repaired = False

    def __init__(self, frame: Frame, definition: "Workflow[Any, Any]") -> None:
        self.frame = frame
        self.definition = definition
        self.program = definition.program
        self.leaving: tuple[str, Any] | None = frame.kept.get(LEAVING)
        """How the call will end once its `finally` blocks have run: a cancel, jump, finish or failure."""

    @property
    def key(self) -> Any:
        """That of the step at this pause. One that is under way keeps its key when the pause is renamed."""
        last = self.frame.last
        return self.frame.position if last is None else last.key

    @property
    def turn(self) -> int:
        """See `Place.turn`."""
        return self.frame.kept[PLACE][0]  # type: ignore[no-any-return]

    def open(self, parameters: dict[str, Any] | None) -> Activation:
        """A new call with these parameters, or else the one on the frame."""
        self.call = self._reopen() if parameters is None else Activation(self.program, parameters)
        return self.call

    def _reopen(self) -> Activation:
        call, site, step, values = self.frame.kept[_CALL]
        call.site, call.step, call.returned, call.stopped_by = site, step, False, None
        call.values = values
        call.assign(values)
        return call  # type: ignore[no-any-return]

    async def save(self, sent: Any, thrown: BaseException | None) -> None:
        """Moves to the pause where the call now stands. The one before gave `sent`, or raised `thrown`."""
        call = self.call
        assert call.site is not None
        self._move(call.site, sent, thrown)
        self.frame.keep(_CALL, (call, call.site, call.step, call.values))

    def _move(self, site: Site, sent: Any, thrown: BaseException | None) -> None:
        frame, kept = self.frame, self.frame.kept
        if site.handling:
            self._note_setback(sent, thrown)
        elif SETBACK in kept:
            frame.discard(SETBACK)
        if RESULT in kept:
            frame.discard(RESULT)
        if self.leaving is not None:
            frame.keep(LEAVING, self.leaving)
        turn = kept[PLACE][1] + 1 if PLACE in kept else 0
        put_place(frame, site.name, turn, turn, site.line, site.within)
        frame.last = None

    def _note_setback(self, sent: Any, thrown: BaseException | None) -> None:
        """On the way into an `except` or `finally`, remembers the last pause before the trouble."""
        frame = self.frame
        in_hand = self.call.exception_in_hand()
        error = thrown if in_hand is None else in_hand
        if error is None or thrown is AFRESH:
            return
        if SETBACK in frame.kept and (in_hand is None or _stems_from(in_hand, frame.kept[SETBACK][0])):
            return
        kept = {name: value for name, value in frame.kept.items() if name not in (LEAVING, SETBACK)}
        if thrown is None and frame.position is not None:
            kept[RESULT] = sent  # That step completed, so must not run again.
        frame.keep(SETBACK, (error, frame.position, kept))

    def rewind(self, error: BaseException | None) -> None:
        """The call has ended with `error`. A retry is to start at the last pause before that was raised.

        Otherwise it would start in the `finally` that the error last passed, and only raise it again.
        """
        frame = self.frame
        thrown, position, kept = frame.kept.get(SETBACK, (None, None, None))
        if thrown is not None and error is not None and _stems_from(error, thrown):
            now = Place.of(frame)
            self._put_back(position, {PLACE: frame.kept[PLACE]} | kept)
            put_place(frame, *Place.of(frame)._replace(last_turn=now.last_turn))
            frame.last = None
        elif LEAVING in frame.kept:
            frame.discard(LEAVING)

    def _put_back(self, position: Any, kept: dict[str, Any]) -> None:
        frame = self.frame
        for name in frame.kept.keys() - kept.keys():
            frame.discard(name)
        for name, value in kept.items():
            frame.keep(name, value)
        frame.position = position

    def close(self) -> None:
        """The call has returned, so its locals can go."""
        self._put_back(None, {})
        self.frame.last = None


def _stems_from(error: BaseException, origin: BaseException) -> bool:
    return error is origin or error.__cause__ is origin
