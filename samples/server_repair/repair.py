"""Repairs pretend servers by the tree in repair.json. Each command is a new process; edit the tree between them.

python samples/server_repair/repair.py repair web-1     hung: a reboot cures it
python samples/server_repair/repair.py repair db-1      hung on a bad disk: waits for an operator
python samples/server_repair/repair.py approve db-1     or refuse
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from flowengine import Engine, FlowError, Signal
from flowengine.trees import ActionContext, ActionResponse, TreeFlow, TreeOutcome

CURES = {"web-1": "reboot", "db-1": "replace the disk"}


@dataclass
class Target:
    host: str
    job: str = ""


def diagnose(action: ActionContext[Target]):
    return "hung" if action.input.host in CURES else None


def work(action: ActionContext[Target]):
    print(f"{action.input.host}: {action.input.job}")
    action.context["last job"] = action.input.job


def ping(action: ActionContext[Target]):
    return ActionResponse("Up" if action.context["last job"] == CURES[action.input.host] else "Down")


def ask_operator(action):
    print(action.input["Question"])
    return Signal("answer")  # the run parks here, and the signal's payload becomes the output


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["repair", "approve", "refuse"])
    parser.add_argument("host")
    parser.add_argument("--store", default="repairs.db")
    args = parser.parse_args()
    actions = {"Diagnose": diagnose, "Work": work, "Ping": ping, "AskOperator": ask_operator}
    try:
        tree = TreeFlow.load(Path(__file__).with_name("repair.json"), actions=actions)
        with Engine(args.store, flows=[tree]) as engine:
            if args.command != "repair":
                engine.signal(args.host, "answer", args.command)
            run = engine.execute(tree, {"host": args.host}, id=args.host)
    except FlowError as error:
        parser.exit(1, f"{error}\n")
    print(run.state.name, "at", TreeOutcome.of(run).node, *filter(None, [run.reason]))


if __name__ == "__main__":
    main()
