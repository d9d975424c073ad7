"""A batch from start to end: its cluster, its messages and its summary."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mocostream.chains.chain import Chain
from mocostream.chains.runner import available_cores
from mocostream.gadgets.io.staging import real
from mocostream.tools.batching.jobs import Job, Outcome
from mocostream.tools.batching.study import clear_partial_files, first_outcomes, write_summary
from mocostream.tools.console import warn


class Batch:
    def __init__(self, study: Path, jobs: Sequence[Job], inputs: Iterable[Path], summary: Path) -> None:
        self._study, self._jobs, self._summary = study, jobs, summary
        self._outcomes = first_outcomes(jobs, inputs)
        self._saved = False

    def run(self, scheduler: str | None, workers: int | None, threads: int | None) -> bool:
        """Run it, and tell whether every file has its outputs now."""
        pending = [job for job in self._jobs if self._outcomes[job.raw].status == "pending"]
        for outcome in self._outcomes.values():
            if outcome.status == "failed":
                announce(outcome, self._study)
        try:
            if pending:
                self._compute(pending, scheduler, workers, threads)
            else:
                self._save()
        finally:
            if self._saved:
                self._save()
                clear_partial_files(self._jobs, real(self._summary.parent))
                counts = Counter(outcome.status for outcome in self._outcomes.values())
                print(
                    ", ".join(f"{count} {status}" for status, count in counts.items()) + f": {self._summary}"
                )
        return all(outcome.summary for outcome in self._outcomes.values())

    def _compute(
        self, jobs: list[Job], scheduler: str | None, workers: int | None, threads: int | None
    ) -> None:
        from mocostream.tools.batching import cluster

        if not scheduler:
            workers = min(workers or cluster.local_workers(jobs[0].device), len(jobs))
            threads = threads or available_cores() // workers
        with (
            cluster.local_cluster(workers) if workers else cluster.existing_cluster(str(scheduler)) as client
        ):
            self._save()
            print(f"{len(jobs)} to do; workers ready: {len(client.nthreads())}", flush=True)
            for outcomes in cluster.run_jobs(client, [replace(job, threads=threads or 1) for job in jobs]):
                for outcome in outcomes:
                    self._outcomes[outcome.raw] = outcome
                    announce(outcome, self._study)
                self._save()

    def _save(self) -> None:
        write_summary(self._summary, self._outcomes.values(), self._study)
        self._saved = True


def announce(outcome: Outcome, study: Path) -> None:
    name, summary = outcome.raw.relative_to(study), outcome.summary
    if summary is None:
        print(f"error: {name}: {outcome.error}", file=sys.stderr)
        return
    for text in summary.warnings:
        warn(f"{name}: {text}")
    print(f"{name}: {summary}", flush=True)


def with_absolute_paths(chain: Chain) -> Chain:
    """Workers may have been started in another folder."""
    return chain.updated(
        lambda gadget: {name: value.absolute() for name, value in gadget if isinstance(value, Path)}
    )
