"""The client behind ``--workers`` and ``--scheduler``."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bigpca.errors import BigPCAError
from bigpca.libraries import require


@contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[None]:
    """Make a cluster the active Dask scheduler within the block, if one was asked for."""
    if workers and scheduler:
        raise BigPCAError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
    with ExitStack() as stack:
        if workers or scheduler:
            distributed = require("distributed", "distributed", "Running on a cluster")
        if workers:
            from dask.system import CPU_COUNT

            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=max(1, CPU_COUNT // workers),
                memory_limit=distributed.system.MEMORY_LIMIT // workers,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # It would listen on every interface, whatever the host.
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,  # A task's error comes back to be reported here, once.
            )
            stack.enter_context(distributed.Client(stack.enter_context(cluster)))
        if scheduler:
            try:
                if scheduler.endswith(".json") and not Path(scheduler).exists():  # Dask would wait for it for ever.
                    raise FileNotFoundError("there is no such file")
                place = "scheduler_file" if "://" not in scheduler and Path(scheduler).is_file() else "address"
                stack.enter_context(distributed.Client(**{place: scheduler}))
            except (OSError, ValueError) as error:
                raise BigPCAError(
                    f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check that it runs, and its address."
                ) from error
        yield
