import dataclasses
import datetime as dt
import threading

import pytest

from flowengine.core.errors import UnsavableValue
from flowengine.core.registry import register_type
from flowengine.durable.heap import Heap
from tests.codec.support import Saved, outline

BIG = "x" * 10_000


@dataclasses.dataclass
class Item:
    id: int
    tags: list = dataclasses.field(default_factory=list)


@pytest.mark.parametrize("make", [lambda: 1, lambda: (1, "a"), lambda: dt.date.min, lambda: {"a": [Item(1)]}])
def test_a_touched_cell_that_is_equal_gives_no_row(make):
    saved = Saved()
    saved.save({"cell": make()})
    for _ in range(2):
        plan = saved.save({"cell": make()})
        assert (plan.rows, set(plan.changed)) == ({}, set())
        saved.resume()


def test_any_name_gets_a_short_safe_key_and_cells_keep_their_order():
    names = ["z", "a\0", "\ud800", "n" * 5000, "", *map(str, range(20, 0, -1))]
    saved, shared = Saved(), []
    for index, name in enumerate(names):
        saved.save({name: [index, [], shared][index % 3]})
    saved.save({"z": shared})
    assert list(saved.resume()) == names
    saved.save({"z": 1, "new": 2}, removed=["z", "never saved"])
    assert list(saved.load()) == [*names[1:], "z", "new"]
    assert all(key.replace(".", "").isdigit() and len(key) < 20 for key in saved.rows)


def test_untouched_cells_are_neither_read_nor_written():
    saved, shared = Saved(), []
    big, other = [BIG], [shared]
    saved.save({"big": big, "other": other, "shared": shared})
    big.append(threading.Lock())
    other.append("half done")
    shared.append(1)
    before = saved.written
    saved.save({"shared": shared, "n": 1})
    assert saved.written - before < 200
    assert saved.load() == {"big": [BIG], "other": [[1]], "shared": [1], "n": 1}


@pytest.mark.parametrize("padding", ["", BIG], ids=["small", "large"])
def test_an_object_changed_and_then_let_go_is_saved_for_the_cell_that_still_holds_it(padding):
    saved, shared = Saved(), []
    saved.save({"a": [shared], "b": [shared, padding]})
    shared.append(1)
    saved.save({}, removed=["a"])
    assert saved.load() == {"b": [[1], padding]}


def test_an_unsavable_change_names_the_cell_that_holds_it_and_is_harmless_if_none_does():
    saved, shared, own = Saved(), [], []
    saved.save({"a": [shared, own], "b": {"k": shared}})
    own.append(threading.Lock())
    saved.heap.plan({"a": 1})
    shared.append(threading.Lock())
    with pytest.raises(UnsavableValue, match="Cannot save key B") as refused:
        saved.heap.plan({"a": 1}, describe=lambda name: f"key {name.upper()}")
    assert refused.value.cell == "b"


def test_changed_has_the_cells_that_reach_a_changed_object_and_no_others():
    saved, one, two = Saved(), [1], [2]
    saved.save({"both": [one, two], "one": one, "two": {"k": two}, "n": 1})
    loans = [saved.heap.lend([one]), saved.heap.lend([(Item(0, [two]),)])]
    one.append(0)
    plan = saved.heap.plan({"one": one, "n": 1, "new": two})
    assert plan.changed == {"both", "one", "new"}
    assert plan.changed.isdisjoint({"two", "n", "unknown"})
    assert [bool(plan.mutated & loan.objects.keys()) for loan in loans] == [True, False]


def test_lending_passes_over_what_cannot_be_saved():
    class Client:
        pass

    saved, item, client = Saved(), Item(1), Client()
    saved.save({"item": item})
    client.item = item
    assert saved.heap.lend([client, threading, print, Item, [Item(2)], 1]) is None
    loan = saved.heap.lend([{"client": client, "tags": item.tags}])
    item.tags.append("new")
    saved.save({}, loans=[loan])
    assert saved.load() == {"item": Item(1, ["new"])}


def run_batch(count, make_item, finish):
    saved, config = Saved(), {"text": BIG}
    items = [make_item(index) for index in range(count)]
    saved.save({"items": items, "listed": list(items), "config": config})
    for index in range(count):
        if index == count // 2:
            values = saved.resume()
            items, config = values["items"], values["config"]
        item = items[index]
        loan = saved.heap.lend([item])
        saved.save({"visit": [item, config]})
        finish(item)
        saved.save({f"result{index}": {"item": item}, "last": item}, ["visit"], [loan])
    return saved


@pytest.mark.parametrize(
    ("make_item", "finish"),
    [(lambda id: {"id": id}, lambda item: item.update(done=[1])), (Item, lambda item: item.tags.append(1))],
    ids=["dicts", "dataclasses"],
)
def test_a_batch_that_changes_its_items_writes_bytes_in_proportion(make_item, finish):
    small, large = run_batch(200, make_item, finish), run_batch(2000, make_item, finish)
    assert large.written < 12 * small.written
    assert large.written < 2000 * 1000
    values = large.load()
    for index, item in enumerate(values["items"]):
        expected = make_item(index)
        finish(expected)
        assert item == expected
        assert item is values["listed"][index] is values[f"result{index}"]["item"]


def test_a_batch_reads_each_item_a_fixed_number_of_times():
    reads = []

    class Counted:
        def __init__(self, state):
            self.state = state

    register_type(Counted, lambda item: reads.append(1) or item.state, Counted)
    saved = run_batch(500, Counted, lambda item: setattr(item, "state", "done"))
    assert len(reads) < 500 * 6
    assert {item.state for item in saved.load()["items"]} == {"done"}


@pytest.mark.parametrize("padding", ["", BIG], ids=["small", "large"])
def test_a_loop_keeps_its_state_the_same_size(padding):
    saved, document = Saved(), {"text": padding}
    saved.save({"document": document})
    sizes = []
    for turn in range(3000):
        result = [turn]
        saved.save({"frame": {"document": document, "last": result}, f"r{turn}": result}, [f"r{turn - 1}"])
        sizes.append(saved.size)
    assert max(sizes[1500:]) < 1.1 * max(sizes[:1500]) < 2.5 * sizes[0]
    assert saved.written < 3000 * 400


def test_cells_part_when_they_stop_sharing():
    saved, shared = Saved(), [BIG]
    saved.save({"a": [shared], "b": [shared]})
    saved.save({"a": [], "b": []})
    assert (len(saved.rows), saved.size < 100) == (2, True)


def test_the_limit_is_on_the_whole_run_and_blames_the_cell_that_grew():
    saved = Saved(max_bytes=25_000)
    saved.save({"a": BIG + "x", "b": [BIG]})
    with pytest.raises(UnsavableValue, match="limit of 25,000 bytes") as refused:
        saved.heap.plan({"a": BIG + "x", "n": 1, "c": BIG})
    assert refused.value.cell == "c"
    saved.save({"c": BIG}, removed=["b"])
    assert list(saved.load()) == ["a", "c"]


def test_dead_segments_do_not_count_against_the_limit():
    saved, small = Saved(max_bytes=12_000), [0]
    saved.save({"a": [BIG, small], "b": small})
    for turn in range(20):
        small[0] = str(turn) * 500
        saved.save({"b": small})
    assert saved.size <= 12_000


def test_a_container_changed_by_another_thread_leaves_the_heap_as_it_was():
    class Racing:
        pass

    def race(_):
        raise RuntimeError("dictionary changed size during iteration")

    register_type(Racing, race, Racing)
    saved = Saved()
    with pytest.raises(RuntimeError):
        saved.heap.plan({"n": 1, "racing": [Racing()]})
    assert saved.heap.plan({"n": 1}).rows == Heap().plan({"n": 1}).rows


def test_a_registered_type_may_load_two_cells_as_one_object():
    class Currency:
        pass

    euro = Currency()
    register_type(Currency, lambda _: "EUR", lambda _: euro)
    saved = Saved()
    saved.save({"a": [Currency()], "b": [Currency()]})
    values = saved.resume()
    saved.save({"b": values["b"]})
    saved.save({}, ["a"])
    assert saved.load() == {"b": [euro]}


def test_rolling_back_mends_shared_objects_in_place():
    saved, item = Saved(), Item(1, [{"k": 1}])
    cells = {"item": item, "tags": item.tags, "day": dt.date.min}
    saved.save(cells)
    before = outline(cells)
    item.id = item.extra = item.tags[0]["lock"] = threading.Lock()
    item.tags.clear()
    assert saved.heap.roll_back("item") is item
    assert saved.heap.roll_back("day") == dt.date.min
    assert outline(cells) == before
    assert saved.heap.plan(cells).rows == {}


def test_rolling_back_gives_a_copy_of_what_cannot_be_reset():
    class Sealed:
        def __init__(self, content):
            self.content = content

    register_type(Sealed, lambda sealed: [sealed.content], lambda data: Sealed(*data))
    saved, cell = Saved(), [Sealed(1)]
    saved.save({"cell": cell})
    assert saved.heap.roll_back("cell") is cell
    cell[0].content = threading.Lock()
    copy = saved.heap.roll_back("cell")
    assert copy[0].content == 1
    assert saved.heap.plan({"cell": copy}).rows == {}


def test_lending_finds_objects_that_the_garbage_collector_ignores():
    saved, buffer = Saved(), bytearray()
    saved.save({"buffer": buffer})
    loan = saved.heap.lend([{"into": buffer}])
    buffer += b"new"
    saved.save({}, loans=[loan])
    assert saved.load() == {"buffer": b"new"}
