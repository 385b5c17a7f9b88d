"""Expressions and values that are easy to get wrong. Each case is run natively, and as a workflow in every way."""

import collections
import dataclasses
import errno
import functools
import io
import math
import threading

from tests.workflows.probes import Box, Echo, Truth, note
from tests.workflows.support import gives

LEVEL = 0
MISSING = object()
SETTINGS = {"mode": "fast"}


@dataclasses.dataclass
class Marker:
    label: str


NOBODY = Marker("nobody")


def raise_level():
    global LEVEL
    LEVEL += 10


def arguments(*args, **kwargs):
    return args, kwargs


@gives(1)
def test_a_global_left_of_a_pause_is_read_before_it():
    global LEVEL
    LEVEL = 1
    return LEVEL + (yield Echo("a", raise_level() or 0))


@gives(3)
def test_an_augmented_global_is_read_before_the_pause():
    global LEVEL
    LEVEL = 1
    LEVEL += yield Echo("a", raise_level() or 2)
    return LEVEL


@gives((True, True, True, True))
def test_a_local_that_is_a_module_level_object_stays_that_object():
    mark, settings, inside = MISSING, SETTINGS, [MISSING, NOBODY]
    yield Echo("a")
    return mark is MISSING, settings is SETTINGS, inside[0] is MISSING, inside[1] is NOBODY


@gives(True)
def test_a_default_that_is_a_sentinel_stays_that_object(given=MISSING):
    yield Echo("a")
    return given is MISSING


@gives(((1, 2, 3, 4), {"x": 5, "y": 6}))
def test_starred_arguments_are_unpacked_before_a_later_pause():
    items, named = [1, 2], {"x": 5}
    return arguments(*items, (yield Echo("a", items.clear() or 3)), 4, **named, y=(yield Echo("b", 6)))


@gives("[1]    2 3.0")
def test_the_pieces_of_an_f_string_are_formatted_in_order():
    items = [1]
    return f"{items} {(yield Echo('a', items.append(9) or 2)):>{(yield Echo('b', 4))}} {math.sqrt(9)}"


@gives(([7], []))
def test_the_receiver_of_a_method_is_chosen_before_its_arguments():
    first = target = []
    target.append((yield Echo("a", len(target := []) + 7)))
    return first, target


@gives((0, 5, 2))
def test_a_short_circuit_skips_its_pause():
    return (
        (yield Echo("a", 0)) and (yield Echo("b", KeyError())),
        (yield Echo("c", 5)) or (yield Echo("d", KeyError())),
        (yield Echo("e", KeyError())) if (yield Echo("f", False)) else (yield Echo("g", 2)),
    )


@gives("no")
def test_truth_is_asked_once():
    if Truth(1) and (yield Echo("a", Truth(0))) and Truth(1):
        return "yes"
    return "no"


@gives({"k": 3})
def test_an_augmented_item_is_found_once():
    table = {note("key", "k"): 1}
    note("table", table)[note("key", "k")] += yield Echo("a", 2)
    return table


@gives((1, [2, 3], 4, 4))
def test_results_are_unpacked_and_assigned():
    first, *rest = yield Echo("a", (1, 2, 3))
    one = other = yield Echo("b", 4)
    return first, rest, one, other


@gives(6)
def test_a_pause_may_be_the_argument_of_a_pause():
    total: int = yield Echo("outer", 1 + (yield Echo("inner", 5)))
    return total


@gives(([1, 2], True))
def test_locals_that_share_an_object_still_do():
    items = [1]
    holder = {"items": items}
    yield Echo("a")
    items.append(2)
    yield Echo("b")
    return holder["items"], holder["items"] is items


@gives({"items": [1, 2]})
def test_a_change_through_a_local_that_then_dies_is_kept():
    items = [1]
    holder = {"items": items}
    yield Echo("a")
    items.append(2)
    yield Echo("b")
    return holder


@gives(True)
def test_a_result_may_be_an_object_that_a_local_holds():
    box = Box(1)
    return (yield Echo("a", box)) is box


@gives(True)
def test_a_value_may_hold_itself():
    ring = []
    ring.append(ring)
    yield Echo("a")
    return ring[0] is ring


@gives("text")
def test_a_file_or_lock_that_is_not_used_again_does_no_harm():
    lock = threading.Lock()
    with lock, io.StringIO("text") as file:
        text = file.read()
    yield Echo("a")
    lock = threading.Lock()
    with lock:
        return text


@gives("unset")
def test_a_deleted_local_stays_deleted():
    value = 1
    yield Echo("a")
    del value
    yield Echo("b")
    try:
        return value  # noqa: F821
    except UnboundLocalError:
        return "unset"


@gives('"3: 2"')
def test_imports_and_nested_functions_work_after_a_pause():
    import json
    from os.path import basename as last

    count = 0

    def label(text):
        nonlocal count
        count += 1
        return f"{last(text)}: {count}"

    label("x")
    yield Echo("a")
    return json.dumps(label("a/3"))


@gives([2, 1])
def test_a_lambda_that_is_used_up_before_the_pause_is_allowed():
    sign = -1
    return (yield Echo("a", sorted([1, 2], key=lambda n: sign * n)))


@gives((3.0, 8, [5]))
def test_a_local_may_hold_a_function_that_the_source_mentions():
    seen = []
    root, cube, add = math.sqrt, functools.partial(pow, exp=3), seen.append
    yield Echo("a")
    add(5)
    return root(9), cube(2), seen


@gives({"a": [1, 2]})
def test_a_defaultdict_keeps_its_factory():
    groups = collections.defaultdict(list)
    groups["a"].append((yield Echo("one", 1)))
    groups["a"].append((yield Echo("two", 2)))
    return groups


@gives((errno.ENOENT, "/no/such/file"))
def test_an_os_error_keeps_its_errno_and_filename():
    try:
        yield Echo("a", FileNotFoundError(errno.ENOENT, "gone", "/no/such/file"))
    except FileNotFoundError as error:
        yield Echo("b")
        return error.errno, error.filename


@gives(("big", 7, 1))
def test_a_match_is_not_decided_again():
    box = Box(7)
    match (yield Echo("subject", box)):
        case Box(value=size) if note("guard", size) > 5:
            box.value = 1
            return (yield Echo("big", "big")), size, box.value
        case _:
            return (yield Echo("small", "small"))


@gives("then")
def test_an_if_is_not_decided_again():
    ready = True
    if note("test", ready):
        ready = False
        yield Echo("a")
        return "then"
    return "else"


@gives(({"x": int}, 2))
def test_annotations_read_what_python_reads():
    from decimal import Decimal

    kind, never_read = int, threading.Lock()

    def before(x: Decimal):
        return 2 * x

    number: never_read = yield Echo("a", 1)

    def after(x: kind):
        pass

    return after.__annotations__, before(number)
