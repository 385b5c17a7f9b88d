"""Flows that leave runs in the situations an operator meets."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from flowengine import (
    Call,
    ForEachStep,
    ParallelStep,
    Retry,
    Signal,
    StaticFlowService,
    StaticFlowStep,
    TreeFlow,
    workflow,
)

HOSTILE = "<img src=x onerror=\"document.title='hacked'\"></script>'\"&amp;{{7*7}}\x1b[31m\nnext"


@dataclass
class Customer:
    name: str
    country: str


def done(name, **options):
    return StaticFlowStep(name, lambda step: None, **options)


def fulfil(outage=()):
    """Waits for approval. Its charge fails while `outage` holds anything."""

    def charge(step):
        if outage:
            raise ConnectionError("the card network did not answer")
        return "rcpt-8841"

    return StaticFlowService(
        done("reserve", undo=lambda step: None),
        StaticFlowStep("charge", charge, retry=Retry(attempts=2, delay=0), into="receipt"),
        done("gift wrap", when=lambda context: context.get("gift", False)),
        ParallelStep("notify", done("mail"), done("sms")),
        Signal("approval", into="approval", timeout=timedelta(days=14)),
        done("ship"),
        name="fulfil",
    )


def order(total="40.00"):
    return {"customer": Customer("Acme Ltd", "NZ"), "total": Decimal(total), "items": ["kettle", "mug"]}


def remind(title, draft):
    return f"{title}, draft {draft}"


@workflow
def review(title):
    comments = []
    for draft in range(1, 4):
        yield Call("ask", remind, title, draft)
        verdict = yield Signal("verdict", topic=f"verdict-{draft}")
        if verdict["ok"]:
            break
        comments.append(verdict["comment"])
    yield Call("publish", remind, title, len(comments))


def batch(bad=()):
    def resize(item):
        if item in bad:
            raise ValueError(f"image {item} is corrupt")

    return StaticFlowService(
        done("list"),
        ForEachStep("images", lambda context: range(context["count"]), lambda n: Call("resize", resize, n)),
        Signal("publish"),
        name="thumbnails",
    )


def repair():
    def node(action, *children):
        return {
            "Type": "Action",
            "Actions": {f"{action}_1": {"Action": action}},
            "ChildSelector": [{"ShouldSelect": when, "Child": child} for when, child in children],
        }

    tree = {
        "Root": node("Diagnose", ("Py|Context['hung']", "Reboot"), (True, "Healthy")),
        "Reboot": node("Reboot", ("Py|Context['cured']", "Healthy"), (True, "Ask")),
        "Ask": node("Ask", (True, "Healthy")),
        "Healthy": {"Type": "Leaf"},
    }
    actions = {"Diagnose": lambda _: "hung disk", "Reboot": lambda _: None, "Ask": lambda _: Signal("answer")}
    return TreeFlow.load({"Tree": tree}, actions=actions, name="repair")


def hold(engine, id):
    """Parks a run, then deploys code that lacks its step."""
    engine.execute(StaticFlowService(done("invite"), Signal("confirm"), name="signup"), {}, id=id)
    return StaticFlowService(done("invite"), Signal("confirmation"), name="signup")


def hostile():
    """Has `HOSTILE` as its name, a topic, a step's name and an error."""

    def fail(step):
        raise ValueError(HOSTILE)

    failing = StaticFlowStep(f"fail {HOSTILE}", fail, optional=True)
    return StaticFlowService(failing, Signal(HOSTILE, into="payload"), name=HOSTILE)
