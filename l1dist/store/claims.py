"""A lock that lets one run at a time write each output, on a disk or in an object store.

There is no lock server. A run writes a claim file under a name of its own, and then looks for other
claims. If it finds a live one, it withdraws. A claim from this machine is live while its process
exists. A claim from another machine is live while its time stamp keeps changing.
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
from dataclasses import asdict, dataclass, fields

import psutil

from l1dist.errors import InputError, TemporaryError
from l1dist.store import files

HEARTBEAT = 2.0  # the seconds between renewals of a claim's time stamp
# How long a claim from another machine is watched before it counts as dead. Clocks may disagree,
# so its own time stamp settles the matter only when it is far older than that.
LEASE = 20.0
LONG_DEAD = 600.0
PREFIX = "claim-"
_ATTEMPTS = 3

log = logging.getLogger("l1dist")
# The file names of this process's claims. Any other claim with its process id is dead: it could
# not be removed because the store was down.
_held: set[str] = set()


@dataclass(frozen=True)
class Holder:
    """What a claim file says about the run that wrote it."""

    machine: list[str]  # as `_machine` returns it
    pid: int
    born: float  # when the process started, which tells it from a later one with the same id
    stage: str  # the stage that the job has reached
    beat: float  # when the claim was last renewed, by the clock of its machine

    @property
    def host(self) -> str:
        """The name of the machine."""
        return self.machine[0]


def _machine() -> list[str]:
    """Return the host name, the boot and the namespace within which process ids are valid.

    The host name is not enough, because containers share it.
    """
    identity = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        identity += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return identity


def _read(path: str) -> Holder | None:
    """Return the content of a claim file, or None if it is gone or unreadable."""
    try:
        stored = json.loads(files.read(path))
    except (FileNotFoundError, ValueError):
        return None
    names = [field.name for field in fields(Holder)]
    if not isinstance(stored, dict) or not all(name in stored for name in names):
        return None
    return Holder(**{name: stored[name] for name in names})


def _is_live(path: str, claim: Holder, *, watch: bool) -> bool:
    """Return whether the run that wrote a claim is still going.

    With `watch`, this may wait for up to LEASE seconds to see whether the claim is renewed.
    """
    if claim.machine == _machine():
        if claim.pid == os.getpid():
            return os.path.basename(path) in _held
        # If the process is another user's, only its heartbeat can tell.
        with contextlib.suppress(psutil.AccessDenied):
            return _process_exists(claim)
    age = time.time() - claim.beat
    if age > LONG_DEAD:
        return False
    if not watch:
        return age < LEASE
    return _is_renewed(path, claim)


def _process_exists(claim: Holder) -> bool:
    try:
        process = psutil.Process(claim.pid)
        is_same_process = abs(process.create_time() - claim.born) < 2
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_renewed(path: str, claim: Holder) -> bool:
    log.info("checking whether the run on %s is still alive", claim.host)
    deadline = time.monotonic() + LEASE
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT / 4)
        current = _read(path)
        if current != claim:
            return current is not None
    return False


def _claims(folder: str) -> list[str]:
    return [files.join(folder, name) for name in files.names(folder) if name.startswith(PREFIX)]


def holder(folder: str) -> Holder | None:
    """Return the run that holds a live claim in `folder`, or None. This changes nothing."""
    for path in _claims(folder):
        claim = _read(path)
        if claim is not None and _is_live(path, claim, watch=False):
            return claim
    return None


class Claim:
    """This process's claim on `output`, held from construction until `release`."""

    def __init__(self, folder: str, output: str) -> None:
        self.stage = "start"
        self._folder = folder
        self._output = output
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
        """Write the claim, or raise an InputError if another run holds one."""
        for attempt in range(1, _ATTEMPTS + 1):
            if files.is_local(self._folder):
                os.makedirs(self._folder, exist_ok=True)
            self._write()
            rival = self._rival()
            if rival is None:
                return
            files.remove_file(self._path)
            if attempt == _ATTEMPTS:
                raise InputError(
                    f"another run is writing {self._output} (process {rival.pid} on "
                    f"{rival.host}); wait for it to end, or choose another OUTPUT"
                )
            # Two runs that started together have both withdrawn. A random pause lets one win.
            time.sleep(random.uniform(0, 0.3))

    def _write(self) -> None:
        process = psutil.Process()
        claim = Holder(_machine(), process.pid, process.create_time(), self.stage, time.time())
        files.write(self._path, [json.dumps(asdict(claim)).encode()])

    def _rival(self) -> Holder | None:
        """Return another run that has a live claim, or None. Dead claims are removed."""
        for path in _claims(self._folder):
            if path == self._path:
                continue
            claim = _read(path)
            if claim is not None and _is_live(path, claim, watch=True):
                return claim
            files.remove(path)
        return None

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with contextlib.suppress(Exception):  # a store that is down fails the job's own writes
                if files.is_file(self._path):
                    self._write()

    def confirm(self) -> None:
        """Raise if this run was silent for so long that another has taken over."""
        if not files.is_file(self._path):
            raise TemporaryError(f"another run took over {self._output}; run the command again")

    def release(self) -> None:
        """Stop the heartbeat and remove the claim."""
        self._released.set()
        _held.discard(os.path.basename(self._path))
        self._heart.join(LEASE)
        files.remove(self._path)
