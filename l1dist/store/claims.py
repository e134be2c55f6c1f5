"""One run at a time for each OUTPUT, on a disk or an object store, with no lock server.

A run writes a claim under a name of its own and then looks for others; if it finds a live one, it
withdraws. A claim is live while its process exists or, seen from another machine, while its
heartbeat moves.
"""

import contextlib
import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from l1dist.errors import InputError, TemporaryError
from l1dist.store import files

HEARTBEAT = 2.0
# How long a claim from another machine is watched before it counts as dead. Clocks may disagree,
# so its own time stamp settles the matter only when it is far older than that.
LEASE = 20.0
LONG_DEAD = 600.0
PREFIX = "claim-"

log = logging.getLogger("l1dist")
# This process's claims. Any other with its id was left when a store was down, and is dead.
_held: set[str] = set()


def _machine() -> list[str]:
    """Names the set of processes whose ids this one can check: containers share host names."""
    identity = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        identity += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return identity


def _read(path: str) -> dict[str, Any] | None:
    try:
        claim = json.loads(files.read(path))
    except (FileNotFoundError, ValueError):
        return None
    fields = {"machine", "pid", "born", "stage", "beat"}
    return claim if isinstance(claim, dict) and fields <= claim.keys() else None


def _is_live(path: str, claim: dict[str, Any], *, watch: bool) -> bool:
    if claim["machine"] == _machine():
        if claim["pid"] == os.getpid():
            return os.path.basename(path) in _held
        try:
            process = psutil.Process(claim["pid"])
            same = abs(process.create_time() - claim["born"]) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            pass  # another user's process, so only its heartbeat can tell
    age = time.time() - claim["beat"]
    if age > LONG_DEAD:
        return False
    if not watch:
        return age < LEASE
    log.info("checking whether the run on %s is still alive", claim["machine"][0])
    deadline = time.monotonic() + LEASE
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT / 4)
        if (now := _read(path)) != claim:
            return now is not None
    return False


def _claims(folder: str) -> list[str]:
    return [files.join(folder, name) for name in files.names(folder) if name.startswith(PREFIX)]


def holder(folder: str) -> dict[str, Any] | None:
    """The live claim in `folder`, if any: its `machine`, `pid` and `stage`. Changes nothing."""
    for path in _claims(folder):
        if (claim := _read(path)) and _is_live(path, claim, watch=False):
            return claim
    return None


class Claim:
    """This process's claim on `output`, held from construction until `release`."""

    def __init__(self, folder: str, output: str) -> None:
        self.stage = "start"
        self._folder, self._output = folder, output
        self._path = files.join(folder, f"{PREFIX}{uuid.uuid4().hex}.json")
        self._released = threading.Event()
        _held.add(os.path.basename(self._path))
        try:
            self._take()
        except BaseException:
            _held.discard(os.path.basename(self._path))
            raise
        self._heart = threading.Thread(target=self._beat, name="l1dist-claim", daemon=True)
        self._heart.start()

    def _take(self) -> None:
        for tries_left in (2, 1, 0):
            if files.is_local(self._folder):
                os.makedirs(self._folder, exist_ok=True)
            self._write()
            if not (rival := self._rival()):
                break
            files.remove(self._path)
            if not tries_left:
                raise InputError(
                    f"another run is writing {self._output} (process {rival['pid']} on "
                    f"{rival['machine'][0]}); wait for it to end, or choose another OUTPUT"
                )
            time.sleep(random.uniform(0, 0.3))  # two runs that started together have both withdrawn

    def _write(self) -> None:
        me = psutil.Process()
        claim = {"machine": _machine(), "pid": me.pid, "born": me.create_time()}
        claim |= {"stage": self.stage, "beat": time.time()}
        files.write(self._path, [json.dumps(claim).encode()])

    def _rival(self) -> dict[str, Any] | None:
        for path in _claims(self._folder):
            if path != self._path:
                if (claim := _read(path)) and _is_live(path, claim, watch=True):
                    return claim
                files.remove(path)
        return None

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with contextlib.suppress(Exception):  # a store that is down fails the job's own writes
                if files.exists(self._path):
                    self._write()

    def confirm(self) -> None:
        """Raise if this run was silent for so long that another has taken over."""
        if not files.exists(self._path):
            raise TemporaryError(f"another run took over {self._output}; run the command again")

    def release(self) -> None:
        self._released.set()
        _held.discard(os.path.basename(self._path))
        self._heart.join(LEASE)
        files.remove(self._path)
