"""Type-checked, never run. Under strict mypy, each `type: ignore` here asserts that there is an error."""

from collections.abc import Generator
from typing import Any, assert_type

from flowengine import Call, Engine, FlowStepBase, Signal, StaticFlowService, named, pause, workflow


@workflow
def count(text: str, *, extra: int = 0) -> Generator[FlowStepBase, Any, int]:
    size: int = yield Call("len", len, text)
    return size + extra


@workflow(name="label", timeout=5)
def describe(text: str) -> Generator[FlowStepBase, Any, str]:
    size = yield from count(text)
    assert_type(size, int)
    return str(size)


@workflow
async def approve(text: str) -> bool:
    assert_type(await pause(count(text)), int)
    assert_type(await pause(named("again", describe(text))), str)
    assert_type(await pause(count(text).with_options(name="patient", timeout=5)), int)
    await pause("review")  # type: ignore[call-overload]
    return bool(await pause(Signal("review")))


class Desk:
    @workflow
    async def review(self, pages: int) -> float:
        await pause(Signal("read"))
        return pages / 2


async def main(engine: Engine) -> None:
    assert_type(count("a", extra=1).execute().result, int)
    assert_type((await approve("a").execute_async()).result, bool)
    assert_type(Desk().review(3).execute().result, float)
    StaticFlowService(count("a"), describe.as_flow())
    Engine("runs.db", flows=[count, approve, Desk().review])
    engine.execute(count("a"))
    count(1)  # type: ignore[arg-type]
    count("a", bonus=1)  # type: ignore[call-arg]
    Desk().review("3")  # type: ignore[arg-type]
    workflow(timeuot=5)  # type: ignore[call-overload]
