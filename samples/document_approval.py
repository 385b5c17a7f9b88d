"""Sends a document for review until it is accepted, then publishes it on its date. Each command is a new process.

python samples/document_approval.py submit plan --publish-in 0
python samples/document_approval.py reject plan --comment "Too long"
python samples/document_approval.py accept plan
python samples/document_approval.py status plan
"""

import argparse
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from flowengine import Call, Engine, FlowError, Retry, Signal, Until, workflow


@dataclass
class Document:
    title: str
    publish_at: datetime


@dataclass
class Review:
    accepted: bool
    comment: str


def mail(to, text):
    print(f"To {to}: {text}")


def publish(document):
    print(f"Published {document.title!r}")


@workflow
def approve(document):
    draft = 0
    while True:
        draft += 1
        yield Call("ask", mail, "reviewer", f"Please read draft {draft} of {document.title!r}", retry=Retry())
        review = yield Signal("review")  # may take weeks
        verdict = "accepted" if review.accepted else "rejected"
        yield Call("tell", mail, "author", f"Draft {draft} was {verdict}. {review.comment}", retry=Retry())
        if review.accepted:
            break
    yield Until("publication date", document.publish_at)
    yield Call("publish", publish, document)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["submit", "accept", "reject", "status"])
    parser.add_argument("title")
    parser.add_argument("--comment", default="")
    parser.add_argument("--publish-in", type=float, default=0, metavar="DAYS")
    parser.add_argument("--store", default="documents.db")
    args = parser.parse_args()
    with Engine(args.store, flows=[approve]) as engine:
        try:
            if args.command == "submit":
                document = Document(args.title, datetime.now(UTC) + timedelta(days=args.publish_in))
                engine.start(approve(document), id=args.title)
            elif args.command != "status":
                engine.signal(args.title, "review", Review(args.command == "accept", args.comment))
            engine.work(until_idle=True)
            run = engine.get(args.title)
        except FlowError as error:
            parser.exit(1, f"{error}\n")
    print(run.state.name, *(f"for {name}" for name in run.waiting_for))


if __name__ == "__main__":
    main()
