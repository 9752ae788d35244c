"""What a stream on Flink keeps under its state folder, which every worker has mounted.

flink/runs/N     the checkpoints and the savepoint of the Nth start
flink/progress   a small file from each reader and writer, for the others and for the status line
flink/writers    each writer's output on its way
flink/rejects    each writer's rejects
"""

import json
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from ewabeam.state.store import Store
from ewabeam_jobs.summary import COUNTS, Summary


def snapshot_path(name: str) -> Path:
    """Flink takes a path or a file: URL. Any other URL gives a path that is in no run."""
    url = urlsplit(name)
    return Path(unquote(url.path) if url.scheme == "file" else name)


@dataclass(frozen=True)
class StreamFolder:
    state: Path

    def path(self, name: str) -> Path:
        return self.state / "flink" / name

    def create(self) -> None:
        for name in ("runs", "progress", "rejects"):
            self.path(name).mkdir(parents=True, exist_ok=True)

    def seed(self, keys: list[bytes]) -> list[tuple[bytes, bytes]]:
        """What a backfill left for keys that the stream sees for the first time."""
        with Store(self.state, on_flink=True) as store:
            return store.seed(keys)

    def runs(self) -> list[Path]:
        return sorted(self.path("runs").glob("[0-9]*"), key=lambda run: int(run.name))

    def last_snapshot(self) -> Path | None:
        """Flink writes `_metadata` last. A run ends with its savepoint, if it has one."""
        for run in reversed(self.runs()):
            checkpoints = [file.parent for file in run.glob("*/chk-*/_metadata")]
            checkpoints.sort(key=lambda folder: int(folder.name.removeprefix("chk-")))
            if snapshots := checkpoints + [f.parent for f in run.glob("savepoint-*/_metadata")]:
                return snapshots[-1]
        return None

    def new_run(self, *needed: Path | None) -> Path:
        """The next run's folder. Of the earlier ones, only those that hold a `needed` path stay."""
        runs = self.runs()
        new = self.path("runs") / str(int(runs[-1].name) + 1 if runs else 1)
        new.mkdir()
        for run in runs:
            if not any(path and path.resolve().is_relative_to(run.resolve()) for path in needed):
                shutil.rmtree(run, ignore_errors=True)
        for name in self.path("progress").glob("writer-*"):  # no writer is held up any more
            with suppress(OSError, ValueError):
                self.publish(name.name, json.loads(name.read_bytes()) | {"trouble": None})
        return new

    def publish(self, name: str, progress: dict[str, Any]) -> None:
        draft = self.path("progress") / f".{uuid.uuid4().hex}"
        draft.write_text(json.dumps(progress), encoding="utf-8")
        draft.replace(draft.with_name(name))

    def progress(self, prefix: str = "") -> list[dict[str, Any]]:
        found = []
        for file in self.path("progress").glob(f"{prefix}[!.]*"):
            try:
                found.append(json.loads(file.read_bytes()))
            except (OSError, ValueError):  # cut by a power loss, or replaced just now over NFS
                continue
        return found

    def last_poll(self) -> int:
        """Changes whenever a reader reports."""
        return sum(file.stat().st_mtime_ns for file in self.path("progress").glob("lane-*"))

    def totals(self) -> Summary:
        progress = self.progress()
        counts: dict[str, Any] = {n: sum(some.get(n, 0) for some in progress) for n in COUNTS}
        return Summary(**counts)

    def adopt_rejects(self, target: Path) -> None:
        """Keeps what the rejects file held before the stream, such as a backfill's rejects."""
        if target.is_file():
            with (self.path("rejects") / "-earlier.jsonl").open("ab") as kept:
                _append(target, kept)

    def gather_rejects(self, target: Path) -> None:
        shards = [file for file in sorted(self.path("rejects").iterdir()) if file.stat().st_size]
        if shards or target.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as rejects:
                for shard in shards:
                    _append(shard, rejects)


def _append(source: Path, target: BinaryIO) -> None:
    with source.open("rb") as lines:
        shutil.copyfileobj(lines, target)
