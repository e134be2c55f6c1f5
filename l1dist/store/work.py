"""The work folder beside a job's output. It holds the claim, the state and the saved work."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from l1dist.errors import InputError, some
from l1dist.store import access, cache, claims, files, publication, user_stores
from l1dist.store.results import MEMBERS, MODEL, Result, now

SUFFIX = ".l1dist-work"
STATE = "state.json"


@dataclass(frozen=True)
class RunState:
    """What a run that published no result has left in its work folder."""

    status: str  # "interrupted" or "rejected"
    stage: str | None = None  # the stage that it had reached
    time: str = ""  # when this was recorded, as `results.now` returns it
    summary: dict[str, Any] | None = None  # of a rejected run
    reason: str | None = None  # why it was rejected


class Work:
    """The work folder of `output`. A job writes to it only inside `claimed`."""

    claim: claims.Claim

    def __init__(self, output: str, scratch: str | None = None) -> None:
        self.output = output
        self.folder = output + SUFFIX
        # The paths that the job reads. Who cannot read them may not read what it writes either.
        self.sources: list[str] = []
        # A folder of our own inside the user's, so that clearing up can delete nothing of theirs.
        name = f"l1dist-{hashlib.sha256(output.encode()).hexdigest()[:12]}"
        self.scratch = files.join(scratch, name) if scratch else files.join(self.folder, "scratch")

    def state(self) -> RunState | None:
        """Return what the last run left, or None if it finished or there was none."""
        try:
            stored = json.loads(files.read(files.join(self.folder, STATE)))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            # An object store cannot refuse a late worker's write, so scratch alone means nothing.
            left = set(files.names(self.folder)) - {"scratch"}
            return RunState("interrupted") if left else None
        return RunState(
            status=stored["status"],
            stage=stored.get("stage"),
            time=stored.get("time", ""),
            summary=stored.get("summary"),
            reason=stored.get("reason"),
        )

    def record(self, status: str, **details: Any) -> None:
        """Store the run's state. `details` are further fields of `RunState`."""
        state = {"status": status, "stage": self.claim.stage, "time": now(), **details}
        files.write(files.join(self.folder, STATE), [json.dumps(state).encode()])

    def enter_stage(self, stage: str) -> None:
        """Record the stage in case this run dies. Raise if another run has taken over."""
        self.claim.confirm()
        self.claim.stage = stage
        self.record("interrupted")

    def recover(self) -> None:
        """Finish or undo a publication that was cut off. Call this before reading the output."""
        if publication.is_unfinished(self.folder):
            claim = claims.Claim(self.folder, self.output)
            try:
                publication.recover(self.folder, self.output)
            finally:
                claim.release()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the claim while the block runs, and clean up after it.

        After success, the work folder is removed. After a failure, saved work is kept for the next
        run. Bad input alone leaves nothing new behind, unless `keep` was called.
        """
        created = [*_missing_folders(self.scratch), *_missing_folders(self.folder)]
        self._keep = bool(files.names(self.scratch))
        last_run_unfinished = self.state() is not None
        self.claim = claims.Claim(self.folder, self.output)
        try:
            publication.recover(self.folder, self.output)
            if last_run_unfinished:
                self._renew_parent_metadata()
            for folder in files.on_disk([self.folder, self.scratch]):
                os.makedirs(folder, exist_ok=True)
                access.restrict(folder, files.on_disk([*self.sources, self.output]))
            yield
        except InputError:
            raise
        except BaseException:
            self._keep = self._keep or bool(files.names(self.scratch))
            raise
        else:
            self._keep = False
        finally:
            with contextlib.suppress(Exception):  # the store may be why the run is ending
                self._leave([self.folder, *created])

    def keep(self) -> None:
        """Keep the saved work from now on, whatever goes wrong."""
        self._keep = True

    def _leave(self, folders: list[str]) -> None:
        """Release the claim, and remove unwanted work and those of `folders` that are empty."""
        try:
            self.claim.confirm()
            if not self._keep and not publication.is_unfinished(self.folder):
                self._remove_all_but_claims()
        finally:
            self.claim.release()
        for folder in sorted(folders, key=len, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)  # only if it is empty

    def _remove_all_but_claims(self) -> None:
        if not files.holds(self.folder, self.scratch):
            files.remove(self.scratch)
        if files.is_local(self.folder):
            for name in files.names(self.folder):
                if not name.startswith(claims.PREFIX):
                    files.remove(files.join(self.folder, name))
        else:
            names = files.walk(self.folder)
            unwanted = [name for name in names if not name.startswith(claims.PREFIX)]
            files.remove_files(self.folder, unwanted)

    def publish(self, staged: str, copier: publication.Copier = publication.copy_here) -> None:
        """Move the finished draft at `staged` to the output."""
        with cache.asking_once():
            self.check_output({})  # somebody may have put files there while the job ran
            self.check_replaceable()
        self.claim.confirm()
        publication.publish(staged, self.folder, self.output, copier, self.sources)
        self._renew_parent_metadata()

    def _renew_parent_metadata(self) -> None:
        """Renew the consolidated metadata of the Zarr groups that OUTPUT is inside."""
        with user_stores.editing(self.output.rpartition("/")[0]):
            pass

    @cache.asking_once()
    def check_output(self, sources: dict[str, str | None]) -> None:
        """Refuse an output whose replacement would destroy or disturb something else.

        `sources` has the job's other paths, by their role in messages. They are remembered.
        """
        output = self.output
        for role, path in sources.items():
            if not path:
                continue
            if files.holds(output, path) or files.holds(self.folder, path):
                relation = "is" if files.same(path, output) else "holds"
                raise InputError(f"OUTPUT {output} {relation} the {role}; choose another OUTPUT")
            if role == "scratch folder":  # it may hold the output, and nothing is read from it
                continue
            if files.holds(path, output):
                raise InputError(f"OUTPUT {output} is inside the {role}; choose another OUTPUT")
            self.sources.append(path)
        parent = output.rsplit("/", 1)[0]
        if Result.find(parent) or user_stores.is_closed_to_results(parent):
            raise InputError(
                f"OUTPUT {output} is inside the store {parent}, whose readers it would break; "
                "put it beside that store"
            )
        if publication.is_unfinished(self.folder):
            return
        if files.is_file(output) or (files.names(output) and not Result.find(output)):
            raise InputError(
                f"OUTPUT {output} exists and is not an l1dist result, so it is never replaced; "
                "choose another OUTPUT"
            )

    def check_replaceable(self) -> None:
        """Refuse to replace a result to which somebody has added files, other than hidden ones."""
        ours = {*MEMBERS, MODEL, "zarr.json"}
        visible = [name for name in files.names(self.output) if not name.startswith(".")]
        added = [name for name in visible if name not in ours]
        if added:
            raise InputError(
                f"OUTPUT {self.output} also holds {some(added)}, which replacing it would delete; "
                "move that away, or choose another OUTPUT"
            )


def _missing_folders(path: str) -> list[str]:
    """Return the local folders that creating `path` would create, including itself."""
    missing = []
    while files.is_local(path) and not os.path.exists(path):
        missing.append(path)
        path = os.path.dirname(path)
    return missing
