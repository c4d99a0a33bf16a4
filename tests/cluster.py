"""Dask worker processes on this machine."""

from contextlib import contextmanager

from tests.optional import distributed


@contextmanager
def local_client(workers):
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
