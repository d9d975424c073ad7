"""Running jobs on Dask distributed."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, as_completed
from distributed.system import MEMORY_LIMIT

from mocostream.chains.device import choose_device
from mocostream.chains.runner import available_cores
from mocostream.core.errors import Refusal
from mocostream.tools.batching.jobs import Job, Outcome, failure, run_job
from mocostream.tools.console import tune_interpreter

WORKER_BYTES = 2 * 2**30
"""This much memory is set aside for each local worker when their number is chosen."""
CONNECT_SECONDS, KILL_SECONDS = 15, 0.25
LOCAL_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


def local_workers(device: str) -> int:
    """Take a worker for each core that memory allows, but only one for a GPU."""
    on_gpu = choose_device(device) == "cuda"
    return 1 if on_gpu else max(1, min(available_cores(), MEMORY_LIMIT // WORKER_BYTES))


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Start worker processes on loopback. Throw-away certificates keep the machine's other users out."""
    with (
        TemporaryDirectory(prefix="mocostream-dask-") as scratch,
        dask.config.set(LOCAL_SETTINGS | {"temporary-directory": scratch}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(tune_interpreter)
        try:
            yield client
        except KeyboardInterrupt:
            cluster.sync(_kill_workers, cluster)
            raise


async def _kill_workers(cluster: LocalCluster) -> None:
    """Closing the cluster would give each worker four seconds to finish its file."""
    nannies = cluster.workers.values()
    await asyncio.gather(*(nanny.close(timeout=KILL_SECONDS) for nanny in nannies), return_exceptions=True)


def existing_cluster(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"no Dask scheduler answers at {address}: {error}") from error


def run_jobs(client: Client, jobs: Sequence[Job]) -> Iterator[list[Outcome]]:
    """Give the outcomes that have come since the last ones were taken.

    The largest files start first, so that the workers finish together. Dask gives a dead worker's jobs to
    others. It blames every job that the worker held, even those that only waited, so a job that was blamed
    too often gets a last try alone.
    """
    futures = {client.submit(run_job, job, pure=False, priority=job.raw.stat().st_size): job for job in jobs}
    suspects = []
    for finished in as_completed(futures, loop=client.loop).batches():
        blamed = [future for future in finished if _killed_its_worker(future)]
        suspects += [futures[future] for future in blamed]
        yield [_outcome(future, futures[future]) for future in finished if future not in blamed]
    for job in suspects:
        yield [_outcome(client.submit(run_job, job, pure=False), job)]


def _killed_its_worker(future: Future) -> bool:
    return future.status == "error" and isinstance(future.exception(), KilledWorker)


def _outcome(future: Future, job: Job) -> Outcome:
    try:
        return future.result()
    except KilledWorker:
        return failure(job.raw, Refusal("every worker that took it died, perhaps for lack of memory"))
    except Exception as error:
        return failure(job.raw, error)
