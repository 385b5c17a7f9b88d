"""What cannot be resumed faithfully is refused at decoration, with the file, the line and a remedy."""

import codecs
import re
import warnings

import pytest

from flowengine import DefinitionError, pause, workflow
from tests.workflows.support import import_file

# The line that the error must name ends in `#`.
SYNC = {
    "inside `with`": "with open('f') as file:\n    yield Signal('a') #",
    "`except*`": "try:\n    pass\nexcept* KeyError:\n    yield Signal('a') #",
    "inside `assert`": "assert (yield Signal('a')) #",
    "a `case` guard": "match 1:\n    case 1 if (yield Signal('a')): #\n        pass",
    "an assignment target": "x = {}\nx[(yield Signal('a'))] = 1 #",
    "tail of a chained comparison": "return 1 < 2 < (yield Signal('a')) #",
    "type of an `except`": "try:\n    pass\nexcept (yield Signal('a')): #\n    pass",
    "header of a nested function": "def inner(x=(yield Signal('a'))): #\n    pass",
    "jumps out of `finally`": "try:\n    yield Signal('a')\nfinally:\n    return 1 #",
    "out of `finally`. Move": "for _ in 'ab':\n    try:\n        yield Signal('a')\n    finally:\n        break #",
    "`locals()`": "yield Signal('a')\nreturn locals() #",
    "`vars()`": "yield Signal('a')\nreturn vars() #",
    "`eval()`": "x = yield Signal('a')\nreturn eval('x') #",
    "no fixed name": "step = Signal('a')\nyield step #",
    'named("a-name", step)': "name = 'a'\nyield Signal(name) #",
    "both named 'a'": "yield Signal('a')\nyield Sleep('a', 1) #",
    "both named 'try-{}'": "yield Signal(f'try-{1}')\nyield Signal(f'try-{2}') #",
    "`42` is not a step": "yield 42 #",
    "`None` is not a step": "yield #",
    "ParallelStep": "yield [Signal('a'), Signal('b')] #",
    "a lambda or nested function": "yield Call('a', lambda: 1) #",
    "Define it at module level": "def inner():\n    pass\nyield ParallelStep('p', Call('a', inner)) #",
    "cannot be saved": "yield Call('a', print, retry=Retry(on=lambda error: True)) #",
    "plain generator": "yield from plain() #",
    "Write `yield step`": "pause(Signal('a')) #\nyield Signal('b')",
}
ASYNC = {
    "`async def` and yields": "yield Signal('a') #",
    "not awaited": "pause(Signal('a')) #",
    "it awaits a step": "await Signal('a') #",
    "takes one step": "await pause(Signal('a'), Signal('b')) #",
    "inside `with`": "async with plain():\n    await pause(Signal('a')) #",
    "`async for`": "async for _ in plain():\n    await pause(Signal('a')) #",
    "a generator expression": "return (await pause(Signal('a')) for _ in 'ab') #",
    "inside a nested function": "async def inner():\n    await pause(Signal('a')) #\nawait inner()",
}


def function(start, body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"def plain():\n    yield\n@workflow\n{start} job():\n{lines}"


WHOLE = [
    *((words, function("def", body)) for words, body in SYNC.items()),
    *((words, function("async def", body)) for words, body in ASYNC.items()),
    ("beneath @workflow", "def keep(f): return f\n@workflow\n@keep #\ndef job():\n    yield Signal('a')"),
    (
        "beneath",
        "from contextlib import contextmanager\n@workflow #\n@contextmanager\ndef job():\n    yield 1",
    ),
    (
        "closes over 'n'",
        "def make(n):\n    @workflow #\n    def job():\n        yield Sleep('a', n)\n    return job\nmake(1)",
    ),
    (
        "closes over 'hours' of the factory",
        "def make(n):\n    hours = n\n    def delay():\n        return hours\n    @workflow #\n    def job():\n"
        "        yield Sleep('a', delay())\n    flow = job.as_flow()\n    return flow, n\nmake(1)",
    ),
    (
        "closes over 'function'",
        "def wrap(function):\n    def job(): #\n        return (yield from function())\n    return job\n"
        "workflow(wrap(None))",
    ),
    ("it is a lambda", "workflow(lambda: (yield Signal('a'))) #"),
]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(("words", "text"), WHOLE, ids=[words for words, _ in WHOLE])
def test_a_refusal_gives_the_file_the_line_and_a_remedy(words, text, deploy, tmp_path):
    with pytest.raises(DefinitionError, match=re.escape(words)) as caught:
        deploy(text)
    path = tmp_path / "app.py"
    line = next(n for n, line in enumerate(path.read_text().splitlines(), 1) if line.endswith("#"))
    assert re.fullmatch(rf"{re.escape(str(path))}:{line}: .*\. [A-Z].*\.", str(caught.value))


@pytest.mark.parametrize("decorator", ["functools.cache", "staticmethod"])
def test_only_a_plain_function_is_taken(decorator, deploy):
    with pytest.raises(DefinitionError, match="directly on a `def`"):
        deploy(f"import functools\n@workflow\n@{decorator}\ndef job():\n    yield Signal('a')")


def test_workflow_may_go_by_another_name(deploy):
    app = deploy(
        "patient = workflow(timeout=60)\n@patient\ndef job():\n    return (yield Call('a', abs, -1))"
    )
    assert app.job().execute().result == 1


def test_a_function_with_no_source_is_refused():
    made = {}
    exec("def job():\n    yield", made)
    with pytest.raises(DefinitionError, match=r"source cannot be found.*\.py file"):
        workflow(made["job"])


@pytest.mark.parametrize("edit", [("1", "2"), ("def", "\n\ndef"), ("job():", "job(")])
def test_a_file_edited_since_its_import_is_refused(edit, deploy, tmp_path):
    app = deploy("def job():\n    yield Sleep('a', 1)")
    path = tmp_path / "app.py"
    path.write_text(path.read_text().replace(*edit) + "\n")
    with pytest.raises(DefinitionError, match="edited after it was imported"):
        workflow(app.job)


def test_a_clash_with_a_workflow_defined_later_is_refused_at_the_first_call(deploy):
    app = deploy("""
        @workflow
        def job():
            yield later(1)
            yield later(2)

        @workflow
        def later(n):
            yield Sleep("a", n)
    """)
    with pytest.raises(DefinitionError, match="both named 'later'"):
        app.job()


def test_assume_must_name_a_local(deploy):
    with pytest.raises(DefinitionError, match="'typo', which is not a local"):
        deploy("@workflow(assume={'typo': 1})\ndef job():\n    yield Signal('a')")


def test_pause_outside_a_workflow_says_so():
    with pytest.raises(DefinitionError, match="@workflow"):
        pause(None).send(None)


def test_compiling_gives_no_warning(deploy):
    with warnings.catch_warnings(action="error"):
        app = deploy(function("def", "try:\n    return 1\nfinally:\n    yield Call('a', print)"))
    assert app.job().execute().result == 1


SOURCE = '''from flowengine import *
class Shop:
    @workflow(
        name="café",  # a comment
    )
    def job(self):
        text = """é
at the margin"""
# a comment at the margin
        return (yield Call("a", str.upper, \\
    text))'''


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("    ", "\t").encode(),
        SOURCE.replace("class", "\f\nclass").encode(),
        f"# coding: latin-1\n{SOURCE}\n".encode("latin-1"),
    ],
    ids=["byte-order mark", "CRLF", "tabs", "form feed", "latin-1"],
)
def test_a_file_is_read_however_it_was_saved(saved, tmp_path):
    (tmp_path / "app.py").write_bytes(saved)
    assert import_file(tmp_path / "app.py").Shop().job().execute().result == "É\nAT THE MARGIN"
