"""Backs up a folder as a verified archive, unless nothing has changed.

    python samples/backup.py [FOLDER] [--to backups]

Events are logged to stderr and the report goes to stdout. The exit status is 1 if anything is missing.
"""

import argparse
import hashlib
import os
import stat
import sys
import sysconfig
import tarfile
from pathlib import Path

import structlog

from flowengine import (
    Call,
    ExecuteState,
    Failure,
    FlowStepBase,
    ForEachStep,
    StaticFlowService,
    StaticFlowStep,
    Visit,
    current_visit,
    log_events,
)


def scan(step: Visit) -> list[str]:
    """Lists all that is in the folder, without following links or taking in earlier backups."""
    folder, names = step.context["folder"], []
    problems = step.context["problems"] = []
    for parent, folders, files in os.walk(folder, onerror=problems.append):
        folders[:] = [name for name in folders if Path(parent, name) != step.context["to"]]
        names += [Path(parent, name).relative_to(folder).as_posix() for name in folders + files]
    if problems and not names:
        raise problems[0]
    return sorted(names)


def describe(name: str) -> tuple[int, str]:
    """An entry's permissions, and its content in brief."""
    path = current_visit().context["folder"] / name
    mode = path.lstat().st_mode
    if stat.S_ISREG(mode):
        with path.open("rb") as file:
            return stat.S_IMODE(mode), hashlib.file_digest(file, "sha256").hexdigest()
    if stat.S_ISLNK(mode) or stat.S_ISDIR(mode):
        return stat.S_IMODE(mode), os.readlink(path) if path.is_symlink() else ""
    raise OSError(f"{str(path)!r} is a pipe, socket or device")


def compare(step: Visit) -> None:
    """An archive is named after what it holds, so if that name is taken, there is nothing to do."""
    context, entries = step.context, {}
    for name, found in zip(context["names"], context["hashes"], strict=True):
        if isinstance(found, Failure):
            context["problems"].append(found.exception)
        else:
            entries[name] = found
    fingerprint = hashlib.sha256(ascii(entries).encode()).hexdigest()[:16]
    context.update(entries=entries, archive=context["to"] / f"{context['folder'].name}-{fingerprint}.tar.gz")
    if context["archive"].exists():
        step.jump("report")


class WriteArchive(FlowStepBase):
    """Writes under a temporary name, so that a half-written archive never passes for a backup."""

    def do_execute(self) -> Path:
        self.context["to"].mkdir(parents=True, exist_ok=True)
        partial = self.saved["partial"] = Path(self.context["to"], f"{self.run_id}.partial")
        partial.touch(0o600)  # it may hold files that only their owner can read
        with partial.open("wb") as file:
            with tarfile.open(fileobj=file, mode="w:gz") as archive:
                for name in self.context["entries"]:
                    if self.cancelled:
                        break
                    archive.add(self.context["folder"] / name, name, recursive=False)
            file.flush()
            os.fsync(file.fileno())
        return partial

    def do_undo(self) -> None:
        if "partial" in self.saved:
            self.saved["partial"].unlink(missing_ok=True)


def verify(step: Visit) -> None:
    """Reads the archive back and checks it against the hashes."""
    found: dict[str, tuple[int, str]] = {}
    with tarfile.open(step.context["partial"]) as archive:
        for member in archive:
            content = found[member.linkname][1] if member.islnk() else member.linkname
            if member.isfile():
                content = hashlib.file_digest(archive.extractfile(member), "sha256").hexdigest()  # type: ignore[call-overload]
            found[member.name] = member.mode, content
    if changed := [name for name, entry in step.context["entries"].items() if found.get(name) != entry]:
        raise OSError(f"these changed during the backup, so run it again: {changed}")


def report(step: Visit) -> str:
    context = step.context
    verdict = "Backed up" if "partial" in context else "Nothing changed:"
    summary = f"{verdict} {len(context['entries'])} entries of {str(context['folder'])!r}"
    problems = [f"Could not read: {problem}" for problem in context["problems"]]
    return "\n".join([f"{summary} in {str(context['archive'])!r}", *problems])


backup = StaticFlowService(
    StaticFlowStep("scan", scan, into="names"),
    ForEachStep(
        "hash", "names", lambda name: Call(name, describe, name, optional=True), limit=8, into="hashes"
    ),
    StaticFlowStep("compare", compare),
    WriteArchive("write", into="partial", undo_on_failure=True),
    StaticFlowStep("verify", verify),
    StaticFlowStep("publish", lambda step: step.context["partial"].replace(step.context["archive"])),
    StaticFlowStep("report", report),
    name="backup",
)


def main() -> int:
    parser = argparse.ArgumentParser(description="Back up a folder, unless nothing has changed.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(sysconfig.get_path("stdlib"), "wsgiref"))
    parser.add_argument(
        "--to", type=Path, default=Path("backups"), help="where archives go (default: backups)"
    )
    arguments = parser.parse_args()
    folder, to = arguments.folder.expanduser().resolve(), arguments.to.expanduser().resolve()
    if not folder.is_dir():
        parser.error(f"{str(folder)!r} is not a folder")
    if to == folder:
        parser.error("--to must be another folder than the one to back up")

    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    log_events(backup)
    result = backup.execute({"folder": folder, "to": to})
    if result.state is not ExecuteState.COMPLETE:
        print("The backup failed:", *result.exceptions)
        return 1
    print(result.result)
    return 1 if result.context["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
