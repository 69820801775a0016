"""Reaches a cluster, checks its workers, and runs tasks on it."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed
from distributed import Client, KilledWorker, LocalCluster, as_completed, default_client

from mastaba.engine.progress import announcer
from mastaba.engine.threads import thread_count
from mastaba.errors import InputError
from mastaba.version import __version__

LOCAL = "local"
_PATIENCE = 5  # seconds, for a scheduler and then for its first worker
_LOOPBACK = "127.0.0.1"
# Dask tells glibc to hand back memory at once, and a cell's arrays would be paged in again and again.
WORKER_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "134217728"}
_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "1 PB",  # in the graph, a value outlives any worker
    **{f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in WORKER_ENVIRONMENT.items()},
}


@contextmanager
def connect(scheduler: str | Client | None = None, n_jobs: int | None = None) -> Iterator[Client]:
    """A client whose workers run this mastaba. What it had to start, it stops.

    `scheduler` is an address, a Client, or "local" for `n_jobs` one-thread workers on loopback. None is the
    current client.
    """
    with ExitStack() as started:
        started.enter_context(dask.config.set(_SETTINGS))
        if scheduler is None and (scheduler := _current()) is None:
            raise InputError(
                f"There is no Dask client. Start one, or pass scheduler= an address or {LOCAL!r}."
            )
        if scheduler == LOCAL:
            scheduler = started.enter_context(_local_cluster(thread_count(n_jobs)))
        client = scheduler if isinstance(scheduler, Client) else started.enter_context(_client(scheduler))
        _check_workers(client)
        try:
            yield client
        except KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers in a row died on one task, most likely for lack of "
                "memory. Give each more, or cut the table into smaller parts."
            ) from error
        except CancelledError as error:
            raise ConnectionError(f"The Dask scheduler was lost, or dropped the job: {error}") from error


def check_current() -> None:
    """For a lazy result, which will run on the current client if there is one."""
    if client := _current():
        _check_workers(client)


def shared(value: Any) -> Delayed:
    """One node of the graph, which each worker fetches once however many tasks use it."""
    return dask.delayed(value, name=f"{type(value).__name__}-{uuid4().hex}", traverse=False)


def finished(client: Client, step: str, tasks: Sequence[Delayed]) -> Iterator[tuple[int, Any]]:
    """Each task's number and result as it ends. The workers then forget it."""
    announce = announcer()
    announce(step, 0, len(tasks))
    numbers = {future: number for number, future in enumerate(client.compute(list(tasks)))}
    try:
        for done, future in enumerate(as_completed(numbers, loop=client.loop), 1):
            yield numbers.pop(future), future.result()
            future.release()
            announce(step, done, len(tasks))
    finally:
        for future in numbers:
            future.release()


def gathered(client: Client, step: str, tasks: Sequence[Delayed]) -> list[Any]:
    results = dict(finished(client, step, tasks))
    return [results[number] for number in range(len(tasks))]


def worker_threads(client: Client) -> int:
    return max(1, sum(client.nthreads().values()))


def _current() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def _local_cluster(workers: int) -> LocalCluster:
    before = set(os.environ)
    try:
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",  # with none, its status pages would still take a fixed port
            scheduler_kwargs={"dashboard": False},
            preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],  # Ctrl-C is the client's
            silence_logs=logging.CRITICAL,  # a task's error is raised to the caller
        )
    finally:
        for name in set(os.environ) - before:  # Dask leaves its workers' limit of one thread on us too
            del os.environ[name]


def _client(scheduler: Any) -> Client:
    try:
        return Client(scheduler, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}: {error}. Give its address, such as "
            f"tcp://host:8786, or {LOCAL}."
        ) from None


def _check_workers(client: Client) -> None:
    def version() -> str:  # nested, so that it travels as code to a machine without mastaba
        try:
            import mastaba
        except ImportError:
            return "no mastaba"
        return f"mastaba {mastaba.__version__}"

    try:
        client.wait_for_workers(1, _PATIENCE)
    except TimeoutError:
        address = client.scheduler.address
        raise InputError(f"The scheduler has no workers. Start one with: dask worker {address}") from None
    workers = client.run(version, on_error="return")  # one that is dying just now is Dask's to replace
    found = {f"The worker {address}": answer for address, answer in workers.items()}
    for machine, answer in (found | {"The scheduler": client.run_on_scheduler(version)}).items():
        if isinstance(answer, str) and answer != f"mastaba {__version__}":
            raise InputError(
                f"{machine} has {answer}, and this machine has mastaba {__version__}. "
                "Install the same version on every machine."
            )
