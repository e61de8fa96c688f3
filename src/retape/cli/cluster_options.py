"""The options that send `replay`'s and `drift`'s jobs to a cluster."""

import click

from retape.model.errors import InvalidInput

cluster_option = click.option("--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
worker_dir_option = click.option(
    "--worker-dir", metavar="DIR", help="Where the workers have the code. Default: at this folder's path."
)


def check_cluster_options(cluster: str | None, worker_dir: str | None) -> None:
    # Given no address, Dask would start a cluster of its own.
    if cluster is not None and not cluster.strip():
        raise InvalidInput("--cluster takes a Dask scheduler's address, such as tcp://127.0.0.1:8786")
    if cluster is None and worker_dir is not None:
        raise InvalidInput("--worker-dir needs --cluster")
