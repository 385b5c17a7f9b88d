"""The smallest flow: two steps that each add ten, run here, in the background and on an event loop."""

import asyncio

from flowengine import StaticFlowService, StaticFlowStep, Visit


def add_ten(step: Visit) -> None:
    step.context.set_parameter("value", step.context.get_parameter("value") + 10)


flow = StaticFlowService(StaticFlowStep("first", add_ten), StaticFlowStep("second", add_ten), name="sum")

if __name__ == "__main__":
    flow.context["value"] = 10
    flow.execute()
    print("execute:", flow.context["value"])

    flow.context["value"] = 10
    flow.start()
    flow.wait_for_complete()
    print("start:", flow.context["value"])

    print("execute_async:", asyncio.run(flow.execute_async({"value": 10})).context["value"])
