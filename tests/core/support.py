"""Small steps, and the three executors behind one call."""

import asyncio
import threading

import anyio
import trio

from flowengine import ExecuteState, FlowService, StaticFlowService, StaticFlowStep

IDLE, RUNNING, COMPLETE, FAIL, CANCEL, JUMP, WAITING, _ = ExecuteState
Step = StaticFlowStep
PATIENCE = 30
"""How long to wait for something that must happen. Only a failing test waits it out."""


class Executor:
    """`run(flow_or_steps..., data={...})`. Fails the test if the run leaves a task behind."""

    def __init__(self, name):
        self.name = name

    def __call__(self, *steps, data=(), clock=None):
        alone = len(steps) == 1 and isinstance(steps[0], FlowService)
        flow = steps[0] if alone else StaticFlowService(*steps, name="test")
        data = None if data is None else dict(data)
        if self.name == "sync":
            return flow.execute(data, clock=clock)
        return self.on_loop(lambda: flow.execute_async(data, clock=clock))

    def on_loop(self, main):
        async def checked():
            before = _tasks()
            result = await main()
            assert _tasks() <= before
            return result

        return trio.run(checked) if self.name == "trio" else asyncio.run(checked())


def _tasks():
    return {task.id for task in anyio.get_running_tasks()}


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("flowengine ")]


def note(visit, word):
    visit.context.modify("trail", lambda trail: [*trail, word], default=[])


def trail(result):
    return result.context.get("trail", [])


def mark(name, **options):
    """Adds its name to the trail, and returns it."""

    def body(visit):
        note(visit, name)
        return name

    return Step(name, body, **options)


def undoable(name, body=None, **options):
    """Like `mark`, or runs `body`; its undo adds `-name`."""
    step = mark(name) if body is None else Step(name, body)
    return step.with_options(undo=lambda visit: note(visit, f"-{name}"), **options)


def raising(error):
    def body(*_):
        raise error

    return body


def failing(name, error=None, **options):
    return Step(name, raising(error or ValueError(name)), **options)


def flaky(name, failures, **options):
    """Fails its first calls in each run, counting them at `context[name]`."""

    def body(visit):
        if visit.context.modify(name, lambda calls: calls + 1, default=0) <= failures:
            raise ValueError(name)
        return name

    return Step(name, body, **options)


async def forever(_):
    await anyio.sleep_forever()


def until(condition):
    """Blocks until another thread makes the condition true."""
    pause = threading.Event()
    for _ in range(PATIENCE * 1000):
        if condition():
            return
        pause.wait(0.001)
    raise AssertionError("the condition never came true")


def flow_of(*steps, **options):
    return StaticFlowService(*steps, **{"name": "test", **options})


def listen(event):
    heard = []
    event.subscribe(heard.append)
    return heard


def ends(events):
    return [(event.step_name, event.state) for event in events]


def messages(result):
    return [str(exception) for exception in result.exceptions]


def kinds(result):
    return [type(exception) for exception in result.exceptions]
