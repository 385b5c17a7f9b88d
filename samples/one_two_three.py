"""Prints One, Two or Three: the next one each time that the program is launched.

python samples/one_two_three.py [STORE]
"""

import sys

from flowengine import Engine, ExecuteState, Signal, workflow


@workflow
def count():
    print("One")
    yield Signal("second launch", topic="launch")
    print("Two")
    yield Signal("third launch", topic="launch")
    print("Three")


if __name__ == "__main__":
    store = sys.argv[1] if len(sys.argv) > 1 else "one_two_three.db"
    with Engine(store, flows=[count]) as engine:
        state = engine.start(count(), id="count").state  # the same id gives the run that is there
        if state is ExecuteState.COMPLETE:
            print(f"That was all. Delete {store} to start again.")
        elif state is ExecuteState.WAITING:
            engine.signal("count", "launch")
        engine.work(until_idle=True)
