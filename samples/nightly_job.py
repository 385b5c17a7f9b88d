"""Reports each night how a folder has grown. Stop it with Ctrl-C; started again, it carries on.

python samples/nightly_job.py FOLDER [--cron "0 2 * * *"]
python samples/nightly_job.py FOLDER --rehearse 3        # three nights at once, on a fake clock
"""

import argparse
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from flowengine import Call, Cron, Engine, Retry, workflow
from flowengine.testing import FakeClock


def measure(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


@workflow
def nightly(folder, schedule):
    night, before = 0, 0
    while True:  # The saved state is these few locals, however many nights go by.
        yield Cron("tonight", schedule, "UTC")
        night += 1
        try:
            size = yield Call("measure", measure, folder, retry=Retry(attempts=3, on=OSError))
        except OSError as error:  # One bad night must not end the job.
            print(f"Night {night}: {error}", flush=True)
        else:
            print(f"Night {night}: {size} bytes ({size - before:+})", flush=True)
            before = size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cron", default="0 2 * * *")
    parser.add_argument("--store", default="nightly.db")
    parser.add_argument("--rehearse", type=int, metavar="NIGHTS")
    args = parser.parse_args()
    job = nightly(args.folder.resolve(), args.cron)
    if args.rehearse:
        rehearse(job, args.rehearse)
    else:
        with Engine(args.store) as engine, suppress(KeyboardInterrupt):
            engine.start(job, id=f"{args.folder.resolve()} at {args.cron}")
            engine.work()


def rehearse(job, nights):
    clock = FakeClock()
    with TemporaryDirectory() as folder, Engine(Path(folder) / "rehearsal.db", clock=clock) as engine:
        engine.execute(job)
        for _ in range(nights):
            clock.advance(days=1)
            engine.work(until_idle=True)


if __name__ == "__main__":
    main()
