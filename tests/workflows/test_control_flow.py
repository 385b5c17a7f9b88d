"""Loops, handlers and `finally` blocks. Each case is run natively, and as a workflow in every way."""

import enum
import itertools
import sys

from tests.workflows.probes import Box, Echo, context_of, note
from tests.workflows.support import gives


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@gives([1, 20, 30])
def test_a_loop_over_a_dict_sees_its_values_change():
    table, seen = {"a": 1, "b": 2, "c": 3}, []
    for _, value in table.items():
        seen.append((yield Echo("a", value)))
        table.update(b=20, c=30)
    return seen


@gives(["Set changed size during iteration", "dictionary changed size during iteration"])
def test_a_set_or_dict_that_grows_under_its_loop_raises():
    errors = []
    for container in ({1}, {1: 1}):
        try:
            for _ in container:
                yield Echo("a")
                container.update({2: 2})
        except RuntimeError as error:
            errors.append(str(error))
    return errors


@gives([1, 2, 3])
def test_a_list_may_grow_under_its_loop():
    queue = [1]
    for item in queue:
        if (yield Echo("a", item)) < 3:
            queue.append(item + 1)
    return queue


@gives([Box(2), Box(4), Box(6)])
def test_changes_to_the_items_of_a_loop_are_kept():
    boxes = [Box(1), Box(2), Box(3)]
    for box in boxes:
        box.value *= 2
        yield Echo("a")
    return boxes


@gives(["b", "a", (1, "x"), (2, "y"), (0, 5), "z", "y", 2, 1, Colour.RED, Colour.BLUE, 97])
def test_every_kind_of_loop_goes_on_where_it_was():
    seen = []
    for item in {"b": 0, "a": 0}:
        seen.append((yield Echo("dict", item)))
    for item in enumerate("xy", start=1):
        seen.append((yield Echo("enumerate", item)))
    for item in zip(itertools.count(), (5,)):
        seen.append((yield Echo("zip", item)))
    for item in reversed("yz"):
        seen.append((yield Echo("reversed", item)))
    for item in reversed({"p": 1, "q": 2}.values()):
        seen.append((yield Echo("view", item)))
    for item in Colour:
        seen.append((yield Echo("enum", item)))
    for item in b"a":
        seen.append((yield Echo("bytes", item)))
    return seen


@gives("zip() argument 2 is longer than argument 1")
def test_a_strict_zip_checks_its_lengths():
    try:
        for _ in zip([1], [1, 2], strict=True):
            yield Echo("a")
    except ValueError as error:
        return str(error)


@gives([(0, 0), (0, 1), (1, 0), (1, 1)])
def test_nested_loops_may_share_a_variable():
    seen = []
    for n in range(2):
        outer = n
        for n in range(2):
            seen.append((outer, (yield Echo("a", n))))
    return seen


@gives(["for else", "while else"])
def test_else_runs_unless_the_loop_was_left():
    seen = []
    for n in range(2):
        if (yield Echo("skip", n)):
            continue
    else:
        seen.append((yield Echo("for else", "for else")))
    while (yield Echo("test", len(seen) > 1)):
        pass
    else:
        seen.append((yield Echo("while else", "while else")))
    while True:
        if (yield Echo("leave", True)):
            break
    else:
        seen.append("never")
    return seen


@gives(["body", "cleaned"])
def test_parking_runs_no_finally_and_no_handler():
    seen = []
    try:
        yield Echo("a")
        seen.append("body")
    except BaseException:
        seen.append(note("caught", 0))
    finally:
        seen.append(note("finally", "cleaned"))
    return seen


@gives("first")
def test_a_return_waits_for_nested_finally_blocks_that_pause():
    value = "first"
    try:
        try:
            return value
        finally:
            value = note("inner", (yield Echo("inner", "second")))
    finally:
        note("outer", (yield Echo("outer", value)))


@gives([0, "inner", "outer", 1, "inner", "outer"])
def test_break_and_continue_wait_for_nested_finally_blocks_that_pause():
    seen = []
    for n in range(5):
        try:
            try:
                seen.append(n)
                if n:
                    break
                continue
            finally:
                seen.append((yield Echo("inner", "inner")))
        finally:
            seen.append((yield Echo("outer", "outer")))
    return seen


@gives("kept")
def test_a_try_inside_a_finally_does_not_lose_the_pending_return():
    try:
        return "kept"
    finally:
        for _ in range(2):
            try:
                break
            finally:
                yield Echo("a")


@gives(["ValueError('second',)", "KeyError('first',)"])
def test_an_error_in_a_finally_has_the_pending_one_as_its_context():
    try:
        try:
            yield Echo("a", KeyError("first"))
        finally:
            yield Echo("b")
            raise ValueError("second")
    except ValueError:
        return context_of()


@gives((True, True))
def test_a_bare_raise_after_a_pause_raises_what_was_caught():
    try:
        try:
            raise KeyError("mine")
        except KeyError as error:
            first = error
            yield Echo("a")
            current = sys.exception() is error
            raise
    except KeyError as again:
        return current, again is first


@gives("second")
def test_the_handler_that_was_entered_is_the_one_resumed():
    kind = ValueError
    try:
        raise KeyError
    except kind:
        return (yield Echo("first", "first"))
    except KeyError:
        kind = KeyError
        return (yield Echo("second", "second"))


@gives("unbound")
def test_the_name_of_an_exception_is_unbound_after_its_handler():
    try:
        raise KeyError
    except KeyError as error:  # noqa: F841
        yield Echo("a")
    try:
        return error
    except NameError:
        return "unbound"


@gives("outer")
def test_an_error_in_else_is_not_caught_by_its_own_try():
    try:
        try:
            yield Echo("a")
        except KeyError:
            return "inner"
        else:
            yield Echo("b", KeyError())
    except KeyError:
        return "outer"


@gives("before")
def test_a_local_that_only_a_handler_reads_is_saved():
    stage = "before"
    try:
        stage = yield Echo("a", KeyError())
    except KeyError:
        return stage


@gives(2)
def test_except_star_may_stand_between_pauses():
    yield Echo("a")
    try:
        raise ExceptionGroup("both", [KeyError(), KeyError()])
    except* KeyError as group:
        count = len(group.exceptions)
    return (yield Echo("b", count))


@gives(["keys", "values", "tidied", 1, "else", "tidied", "tidied", "passed on"])
def test_a_try_with_except_star_pauses_outside_its_handlers():
    seen = []
    try:
        for given in ExceptionGroup("both", [KeyError(), ValueError()]), 1, OSError():
            try:
                seen.append((yield Echo("body", given)))
            except* KeyError:
                seen.append("keys")
            except* ValueError:
                seen.append("values")
            else:
                seen.append((yield Echo("else", "else")))
            finally:
                seen.append((yield Echo("finally", "tidied")))
    except OSError:
        seen.append("passed on")
    return seen
