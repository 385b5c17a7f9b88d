"""Finding classes again, after the code has changed or in another process."""

import dataclasses
import subprocess
import sys

import pytest

from flowengine.core.errors import CannotResume, DefinitionError, UnsavableValue
from flowengine.core.registry import register_type
from flowengine.durable.codec import Unloaded, dumps, loads
from tests.codec.support import round_trip

FORMS = {
    "dataclass": "@dataclasses.dataclass\nclass Order:",
    "slots": "@dataclasses.dataclass(slots=True, frozen=True)\nclass Order:",
    "attrs": "@attrs.frozen\nclass Order:",
    "pydantic": "class Order(pydantic.BaseModel):",
    "pydantic dataclass": "@pydantic.dataclasses.dataclass\nclass Order:",
    "named tuple": "class Order(typing.NamedTuple):",
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@each_form
def test_a_new_field_takes_its_default_and_a_removed_one_does_no_harm(define, form):
    data = dumps(define(f"{form}\n id: int\n old: int").Order(id=1, old=2), "it")
    order = define(f"{form}\n id: int\n note: str = 'none'").Order
    loaded = loads(data)
    assert (type(loaded), repr(loaded)) == (order, repr(order(id=1)))


@each_form
def test_a_new_field_without_a_default_cannot_resume(define, form):
    data = dumps(define(f"{form}\n id: int").Order(id=1), "it")
    define(f"{form}\n id: int\n note: str")
    with pytest.raises(CannotResume, match=r"'note'.*default"):
        loads(data)
    assert loads(data, lenient=True) == Unloaded("shop.Order", {"id": 1})


@pytest.mark.parametrize(
    ("form", "default"),
    [
        ("dataclass", "dataclasses.field(default_factory=lambda: [1])"),
        ("attrs", "attrs.Factory(lambda self: [self.id], takes_self=True)"),
        ("attrs", "attrs.field(default=(1,), converter=list)"),
        ("pydantic", "[1]\n _seen: list = pydantic.PrivateAttr(default_factory=list)"),
        ("pydantic", "pydantic.Field(default_factory=lambda data: [data['id']])"),
    ],
)
def test_default_factories_also_when_the_class_changes_its_library(define, form, default):
    old = define(f"{FORMS['dataclass']}\n id: int").Order
    data = dumps([old(1), old(1)], "it")
    new = define(f"{FORMS[form]}\n id: int\n tags: list = {default}").Order
    one, other = loads(data)
    assert one == new(id=1)
    assert one.tags == [1]
    assert one.tags is not other.tags


@each_form
def test_a_class_that_is_gone_cannot_resume_but_can_be_read(define, form):
    shared = [1]
    data = dumps([define(f"{form}\n id: typing.Any").Order(id=shared), shared], "it")
    define("")
    with pytest.raises(CannotResume, match=r"shop\.Order.*old_names"):
        loads(data)
    order, loaded = loads(data, lenient=True)
    assert order == Unloaded("shop.Order", {"id": [1]})
    assert order.fields["id"] is loaded
    with pytest.raises(UnsavableValue, match="Unloaded"):
        dumps(order, "it")


def test_unknown_keys_members_and_cycles_can_be_read(define):
    shop = define(
        "class Size(enum.Enum):\n S = 1\n M = 2\n@attrs.define(eq=False)\nclass Node:\n next: object"
    )
    node = shop.Node(None)
    node.next = {shop.Size.S: node, shop.Size.M: {node}}
    data = dumps(node, "it")
    define("")
    loaded = loads(data, lenient=True)
    assert loaded.fields["next"][Unloaded("shop.Size", {"name": "S"})] is loaded


def test_an_enum_member_is_known_by_its_name(define):
    data = dumps(define("class Size(enum.Enum):\n S = 1").Size.S, "it")
    size = define("class Size(enum.Enum):\n SMALL = 5\n S = 5").Size
    assert loads(data) is size.SMALL
    define("class Size(enum.Enum):\n M = 1")
    with pytest.raises(CannotResume, match="member S"):
        loads(data)


def test_a_moved_class_is_found_by_its_old_name(define):
    data = dumps(define(f"{FORMS['attrs']}\n id: int").Order(1), "it")
    define("")
    moved = register_type(define(f"{FORMS['attrs']}\n id: int", "sales").Order, old_names="shop.Order")
    assert loads(data) == moved(1)


def test_a_class_with_a_name_of_its_own_may_move(define):
    source = "class Tag(str): pass"
    old = register_type(define(source).Tag, str, lambda text: old(text), name="tag")
    data = dumps({old("a"): 1}, "it")
    new = register_type(define(source).Tag, str, lambda text: new(text), name="tag")
    assert [(type(key), key) for key in loads(data)] == [(new, "a")]
    assert loads(data, lenient=True) == {"a": 1}
    with pytest.raises(DefinitionError, match=r"belongs to shop\.Tag"):
        register_type(define(source, "sales").Tag, name="tag")


def test_a_plain_class_is_saved_by_its_attributes_once_registered():
    class Cart:
        __slots__ = ("__dict__", "__secret", "unset")

        def __init__(self, secret):
            self.__secret, self.me = secret, self

        def secret(self):
            return self.__secret

    with pytest.raises(UnsavableValue):
        dumps(Cart(1), "it")
    register_type(Cart)
    loaded = round_trip(Cart(1))
    assert (loaded.secret(), loaded.me, hasattr(loaded, "unset")) == (1, loaded, False)


def test_a_registered_type_keeps_its_sharing_and_refuses_a_cycle_through_itself():
    class Stack:
        def __init__(self, items):
            self.items, self.depth = items, len(items)

    register_type(Stack, lambda stack: stack.items, Stack)
    ring = []
    ring.append(ring)
    stack = Stack(ring)
    one, other, items = round_trip([stack, stack, ring])
    assert (one is other, one.items is items, one.depth) == (True, True, 1)
    ring.append(stack)
    with pytest.raises(UnsavableValue, match="cycle"):
        dumps(stack, "it")


def test_faults_in_registered_functions_come_out_as_our_errors():
    class Odd:
        pass

    register_type(Odd, lambda odd: odd.value, lambda value: 1 / value)
    odd = Odd()
    with pytest.raises(UnsavableValue, match="AttributeError"):
        dumps(odd, "it")
    odd.value = 0
    with pytest.raises(CannotResume, match="ZeroDivisionError"):
        round_trip(odd)


@pytest.mark.parametrize(
    "register",
    [
        lambda: register_type(3),
        lambda: register_type(type("A", (), {}), str),
        lambda: register_type(type("A", (), {}), name="a:b"),
        lambda: register_type(list, str, list),
    ],
)
def test_a_wrong_registration_is_refused(register):
    with pytest.raises(DefinitionError):
        register()


def test_local_classes_of_one_name_are_told_apart():
    def make():
        @dataclasses.dataclass
        class Local:
            n: int

        return Local

    values = [make()(1), make()(2)]
    assert round_trip(values) == values


PROGRAM = """
import dataclasses, pathlib, sys
from flowengine.durable.codec import digest, dumps, loads

@dataclasses.dataclass
class Order:
    tags: set

def make():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Local:
        n: int
    return Local

make()  # Garbage, which must not make the name ambiguous.
Local = make()
value = [Order({"a", "b", "c", "d"}), Local(1)]

def save():
    pathlib.Path("saved").write_bytes(dumps([value, digest(value)], "it"))

def check():
    assert loads(pathlib.Path("saved").read_bytes()) == [value, digest(value)]

if __name__ == "__main__":
    check() if "check" in sys.argv else save()
"""


def test_classes_of_a_script_are_found_whether_it_is_run_or_imported(tmp_path):
    def python(*args):
        return subprocess.run([sys.executable, *args], cwd=tmp_path, capture_output=True, text=True).stderr

    (tmp_path / "app.py").write_text(PROGRAM)
    assert python("app.py") == ""
    assert "2 classes are named" in python("-c", "import app; second = app.make(); app.check()")
    assert python("-c", "import app; app.check(); app.save()") == ""
    assert python("app.py", "check") == ""
