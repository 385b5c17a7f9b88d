"""Charges an order, sends notices, waits for approval, then ships or refunds. Each command is a new process.

python samples/order_fulfilment.py place order-17 40.00
python samples/order_fulfilment.py approve order-17        (or reject, or cancel)
python samples/order_fulfilment.py place order-18 9.50 --approve-within 5
python samples/order_fulfilment.py work                    (refunds it after 5 seconds; Ctrl-C stops)
python samples/order_fulfilment.py history order-18
"""

import argparse
from decimal import Decimal

from flowengine import (
    AnyOf,
    Commit,
    Engine,
    FlowError,
    FlowStepBase,
    ParallelStep,
    Retry,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
)


class Charge(FlowStepBase):
    """A real gateway gets `self.idempotency_key`, since a step that a crash cuts off runs again."""

    def do_execute(self):
        if self.attempt < 3:
            print("The payment gateway timed out")
            raise ConnectionError("the payment gateway timed out")
        print(f"Charged {self.context['total']}")
        return f"receipt-{self.idempotency_key[:8]}"

    def do_undo(self):
        print(f"Refunded {self.context['total']} against {self.result}")


def notify(step):
    print(f"Sent {step.step_name} about {step.run_id}\n", end="")  # one write, as siblings print too


def decide(step):
    winner, approved = step.context["decision"]
    if not approved:
        print("Nobody approved it in time" if winner == "deadline" else "Rejected")
        step.cancel()


fulfil = StaticFlowService(
    Charge("charge", retry=Retry(attempts=5, delay=0.05, on=ConnectionError), into="receipt"),
    ParallelStep("notify", StaticFlowStep("mail", notify), StaticFlowStep("sms", notify)),
    AnyOf(
        "review",
        Signal("approval"),
        Sleep("deadline", lambda context: context["approve_within"]),
        into="decision",
    ),
    StaticFlowStep("decide", decide),
    StaticFlowStep("ship", lambda step: print(f"Shipped {step.run_id}")),
    Commit("shipped"),
    name="fulfil",
)


def amount(text):
    try:
        total = Decimal(text)
        if total.is_finite() and total > 0:
            return total
    except ArithmeticError:
        pass
    raise ValueError(text)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", default="orders.db", help="a file, or a postgresql:// URL")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("work")
    for name in ("place", "approve", "reject", "cancel", "history"):
        commands.add_parser(name).add_argument("id")
    commands.choices["place"].add_argument("total", type=amount)
    commands.choices["place"].add_argument(
        "--approve-within", type=float, default=3 * 86400, metavar="SECONDS"
    )
    return parser.parse_args()


def act(engine, args):
    if args.command == "place":
        engine.start(fulfil, {"total": args.total, "approve_within": args.approve_within}, id=args.id)
    elif args.command == "cancel":
        engine.cancel(args.id)
    elif args.command == "history":
        for attempt in engine.history(args.id):
            print(
                "/".join(attempt.path), attempt.kind, attempt.attempt, attempt.state.name, attempt.error or ""
            )
    else:  # the key lets only the first decision count
        print(engine.signal(args.id, "approval", args.command == "approve", key="decision").name)
    engine.work(until_idle=True)
    print(args.id, "is", engine.get(args.id).state.name)


def main():
    args = arguments()
    try:
        with Engine(args.store, flows=[fulfil]) as engine:
            engine.work() if args.command == "work" else act(engine, args)
    except FlowError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
