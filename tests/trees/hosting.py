"""A host that restarts between calls, and the actions that it registers."""

from flowengine import Call, Engine, Signal, workflow
from tests.trees.support import load, seen

LOG = []
BROKEN = set()


def note(action):
    LOG.append(action.action_key)
    if action.action_key in BROKEN:
        raise OSError("broken")
    return action.input


def ask(action):
    LOG.append(action.action_key)
    return Signal(action.action_key)


def undo(visit):
    LOG.append(f"undo {visit.result}")


def do(what):
    LOG.append(f"do {what}")
    return what


def reserve(action):
    return Call("reserve", do, action.action_key, undo=undo)


@workflow
def haggle():
    first = yield Signal("bid")
    return first + (yield Signal("raise", topic="bid"))


ACTIONS = {"Note": note, "Ask": ask, "Reserve": reserve, "Haggle": lambda action: haggle()}


class Host:
    """Each call opens a new engine and loads the tree anew, as after a restart."""

    def __init__(self, url, clock):
        self.url, self.clock, self.source, self.options = url, clock, None, {}

    def engine(self):
        flow = load(self.source, **{"actions": ACTIONS, "name": "tree"} | self.options)
        return Engine(self.url, flows=[flow], clock=self.clock)

    def start(self, source, data=None, **options):
        self.source, self.options = source, options
        with self.engine() as engine:
            engine.start("tree", data, id="run")
        return self.work()

    def work(self, **advance):
        self.clock.advance(**advance or {"seconds": 0})
        with self.engine() as engine:
            engine.work(until_idle=True)
        with Engine(self.url) as without_code:
            return seen(without_code.get("run"))

    def signal(self, topic, payload=None):
        with self.engine() as engine:
            engine.signal("run", topic, payload)
        return self.work()

    def retry(self, from_step=None):
        with self.engine() as engine:
            engine.retry("run", from_step=from_step)
        return self.work()

    def check(self):
        with self.engine() as engine:
            return [found.reason for found in engine.check()]
