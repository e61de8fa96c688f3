"""The options by which `replay --all`, `fork --all` and `explore` pick sessions and spread them over workers."""

from typing import Any, get_args

import click

from retape.cli.cluster_options import check_cluster_options, cluster_option, worker_dir_option
from retape.cli.filtering import F, filter_options
from retape.model.errors import InvalidInput
from retape.model.manifest import State

TIMEOUT = 600.0

_FILTERS = (
    click.option("--agent", "agents", multiple=True, metavar="PATTERN", help="Filter by agent. Repeatable."),
    click.option("--model", "models", multiple=True, metavar="PATTERN", help="Filter by a model used. Repeatable."),
    click.option(
        "--state",
        "states",
        multiple=True,
        type=click.Choice(get_args(State)),
        metavar="STATE",
        help="Filter by state, such as complete. Repeatable.",
    ),
    filter_options,
    click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Filter: only the newest N."),
)
_WORKERS = (
    click.option(
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many sessions run at once. Default: 1, or all that a cluster can take.",
    ),
    cluster_option,
    worker_dir_option,
    click.option("--timeout", type=float, metavar="SECONDS", help=f"For each of many runs. Default: {TIMEOUT:g}."),
)


def all_filter_options(command: F) -> F:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


def batch_options(command: F) -> F:
    for option in reversed((*_FILTERS, *_WORKERS)):
        command = option(command)
    return command


def any_given(options: dict[str, Any]) -> bool:
    return any(value is not None and value is not False and value != () for value in options.values())


def check_batch_options(cluster: str | None, worker_dir: str | None, timeout: float | None) -> None:
    check_cluster_options(cluster, worker_dir)
    if timeout is not None and not timeout > 0:
        raise InvalidInput("--timeout must be more than 0")
