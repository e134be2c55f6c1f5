"""The choice of the workers for a solve, in which every rank waits for every other."""

from collections import Counter
from collections.abc import Mapping, Sequence

from l1dist.runtime import probes
from l1dist.runtime.base import FitCheck, Team, Worker, fits
from l1dist.runtime.vetting import Vetting

# A worker is slow below this share of the others' speed. Shared cores and older CPUs stay above it.
SLOW_SHARE = 0.25
# The lengths of the speed tests. A worker is slow only if it is so in each, and a test that finds
# none is the last. The first spans two of the periods in which Linux enforces a CPU quota.
TEST_SECONDS = (0.2, 1.0, 2.0)

Link = tuple[str, str]  # a worker's address, and that of a peer to which it connects


class TeamChoice:
    """Leaves out workers that are slow, or that others cannot reach within `patience` seconds."""

    def __init__(self, vetting: Vetting, patience: float) -> None:
        self._vetting = vetting
        self._patience = patience
        self._broken_links: list[Link] = []
        self._doubts_links = False

    def doubt_links(self) -> None:
        """Have the links tested before the next solve. That is too dear to do without a cause."""
        self._doubts_links = True

    def choose(self, workers: list[Worker], check: FitCheck) -> Team:
        """Return the team, as `Runtime.team` describes."""
        if len(workers) == 1:
            return Team(workers)
        if self._doubts_links:
            self._broken_links = self._test_links(workers)
            self._doubts_links = False
        warnings = []
        for name, peer in cut_off(workers, self._broken_links).items():
            workers = _without(workers, name)
            warnings.append(
                f"workers {name} and {peer} cannot reach each other, so the solve goes on without "
                f"{name}; open the workers' ports to each other"
            )
        for name in self._slow_workers(workers):
            others = _without(workers, name)
            if fits(check, others):
                workers = others
                outcome = "so it is left out of the solve"
            else:
                outcome = "but the solve needs its memory, and so waits for it"
            warnings.append(
                f"worker {name} runs at less than {SLOW_SHARE:.0%} of the others' speed, "
                f"{outcome}; check the load and the CPU limit of its machine"
            )
        return Team(workers, tuple(warnings))

    def _test_links(self, workers: list[Worker]) -> list[Link]:
        """Return the links that do not work."""
        names = [worker.name for worker in workers]
        answers = self._vetting.ask(names, probes.unreachable, names, self._patience)
        return [(name, peer) for name, peers in answers.items() for peer in peers]

    def _slow_workers(self, workers: list[Worker]) -> list[str]:
        """Return the names of the workers that every test finds slow."""
        names = [worker.name for worker in workers]
        suspects = set(names)
        for seconds in TEST_SECONDS:
            if len(names) == 1 or not suspects:
                return []
            speeds = self._vetting.ask(names, probes.speed, seconds)
            suspects &= slow(workers, speeds)
        return sorted(suspects)


def cut_off(workers: Sequence[Worker], broken_links: Sequence[Link]) -> dict[str, str]:
    """Return the workers to leave out so that the rest are linked, each with a peer that it lacks.

    The worker with the most broken links goes first, and of equals the one with least memory.
    """
    memory = {worker.name: worker.memory for worker in workers}
    pairs = {frozenset(link) for link in broken_links if set(link) <= memory.keys()}
    left_out = {}
    while pairs:
        counts = Counter(name for pair in pairs for name in pair)
        worst = max(counts, key=lambda name: (counts[name], -memory[name], name))
        its_pairs = {pair for pair in pairs if worst in pair}
        left_out[worst] = min(name for pair in its_pairs for name in pair if name != worst)
        pairs -= its_pairs
    return left_out


def slow(workers: Sequence[Worker], speeds: Mapping[str, float | None]) -> set[str]:
    """Return the workers that are far slower than the team that would solve fastest.

    A team works at its number of threads times the speed of its slowest member. A worker whose
    speed is unknown is not judged.
    """
    threads = {worker.name: worker.threads for worker in workers}
    known = {name: speed for name, speed in speeds.items() if speed is not None}
    team_threads = 0
    best_throughput = 0.0
    best_pace = 0.0
    for name in sorted(known, key=known.__getitem__, reverse=True):
        team_threads += threads[name]
        if team_threads * known[name] > best_throughput:
            best_throughput = team_threads * known[name]
            best_pace = known[name]
    return {name for name, speed in known.items() if speed < SLOW_SHARE * best_pace}


def _without(workers: list[Worker], name: str) -> list[Worker]:
    return [worker for worker in workers if worker.name != name]
