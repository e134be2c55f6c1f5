"""The folder beside OUTPUT that holds a run's claim and, by default, its saved work."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

from l1dist.errors import InputError, some
from l1dist.store import access, arrays, claims, files, publication
from l1dist.store.results import MEMBERS, Result, now

SUFFIX = ".l1dist-work"
STATE = "state.json"


class Work:
    """The work folder of `output`. Only `claimed` and what follows it write anything."""

    claim: claims.Claim

    def __init__(self, output: str, scratch: str | None = None) -> None:
        self.output = output
        self.folder = output + SUFFIX
        self.sources: list[str] = []  # what the job copies from, and so may not be more open than
        # A folder of our own inside the user's, so that clearing up can delete nothing of theirs.
        name = f"l1dist-{hashlib.sha256(output.encode()).hexdigest()[:12]}"
        self.scratch = files.join(scratch, name) if scratch else files.join(self.folder, "scratch")

    def state(self) -> dict[str, Any] | None:
        """What the last run left: its `status` (interrupted or rejected), `stage` and `summary`."""
        try:
            return json.loads(files.read(files.join(self.folder, STATE)))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            # An object store cannot refuse a late worker's write, so scratch alone means nothing.
            left = set(files.names(self.folder)) - {"scratch"}
            return {"status": "interrupted"} if left else None

    def record(self, status: str, **details: Any) -> None:
        state = {"status": status, "stage": self.claim.stage, "time": now(), **details}
        files.write(files.join(self.folder, STATE), [json.dumps(state).encode()])

    def enter_stage(self, stage: str) -> None:
        """Record what a reader should find if this run dies. A run that was taken over stops."""
        self.claim.confirm()
        self.claim.stage = stage
        self.record("interrupted")

    def recover(self) -> None:
        """Mend a publication that was cut off, before anything reads OUTPUT."""
        if publication.is_unfinished(self.folder):
            claim = claims.Claim(self.folder, self.output)
            try:
                publication.recover(self.folder, self.output)
            finally:
                claim.release()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the claim. If the run ends with no work worth keeping, nothing is left behind."""
        created = [*_missing_folders(self.scratch), *_missing_folders(self.folder)]
        self._keep = bool(files.names(self.scratch))
        cut_off = self.state() is not None
        self.claim = claims.Claim(self.folder, self.output)
        try:
            publication.recover(self.folder, self.output)
            if cut_off:
                self._tell_parents()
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
        """From here on the saved work is worth keeping, whatever goes wrong."""
        self._keep = True

    def _leave(self, folders: list[str]) -> None:
        try:
            self.claim.confirm()
            if not self._keep and not publication.is_unfinished(self.folder):
                files.remove(self.scratch)
                for name in files.names(self.folder):
                    if not name.startswith(claims.PREFIX):
                        files.remove(files.join(self.folder, name))
        finally:
            self.claim.release()
        for folder in sorted(folders, key=len, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)  # only if it is empty

    def publish(
        self, staged: str, progress: publication.Progress = lambda done, total: None
    ) -> None:
        self.claim.confirm()
        self.check_output({})  # somebody may have put files there while the job ran
        self.check_replaceable()
        publication.publish(staged, self.folder, self.output, progress, self.sources)
        self._tell_parents()

    def _tell_parents(self) -> None:
        """Renew the consolidated metadata of the Zarr groups that OUTPUT is inside."""
        with arrays.editing(self.output.rpartition("/")[0]):
            pass

    def check_output(self, sources: dict[str, str | None]) -> None:
        """Refuse an OUTPUT whose replacement would destroy or disturb one of `sources`, by role."""
        output = self.output
        self.sources += [p for role, p in sources.items() if p and role != "scratch folder"]
        for role, path in sources.items():
            if path and (files.holds(output, path) or files.holds(self.folder, path)):
                relation = "is" if files.same(path, output) else "holds"
                raise InputError(f"OUTPUT {output} {relation} the {role}; choose another OUTPUT")
            if path and role != "scratch folder" and files.holds(path, output):
                raise InputError(f"OUTPUT {output} is inside the {role}; choose another OUTPUT")
        parent = output.rsplit("/", 1)[0]
        if Result.find(parent) or arrays.is_closed_to_results(parent):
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
        ours = {*MEMBERS, "model", "zarr.json"}
        if added := [n for n in files.names(self.output) if n not in ours and n[0] != "."]:
            raise InputError(
                f"OUTPUT {self.output} also holds {some(added)}, which replacing it would delete; "
                "move that away, or choose another OUTPUT"
            )


def _missing_folders(path: str) -> list[str]:
    missing = []
    while files.is_local(path) and not os.path.exists(path):
        missing.append(path)
        path = os.path.dirname(path)
    return missing
