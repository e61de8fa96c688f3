"""`retape drift`, which also answers to `retape jsonl-replay`"""

import os
from contextlib import ExitStack, closing
from typing import Any

import click

from retape.base.terminal import paint, print_json, say
from retape.cli.cluster_options import check_cluster_options, cluster_option, worker_dir_option
from retape.cli.options import examples, json_option, store_for, store_option
from retape.cli.progress import progress
from retape.model.errors import InvalidInput

EXAMPLES = (
    "retape drift --runtime-pair pi,codex --transcripts ~/.pi/agent/sessions --workspace .",
    'retape drift --runtime-pair recorded,mine --runtime "mine=python agent.py" --transcripts transcripts',
    "retape jsonl-replay --runtime-pair pi,codex --transcripts runs",
)


@click.command(epilog=examples(EXAMPLES))
@click.option("--runtime-pair", required=True, metavar="A,B", help="pi, codex, recorded, or names that you define.")
@click.option("--transcripts", required=True, metavar="DIR", help="A folder or file, in any format that import reads.")
@click.option("--runtime", multiple=True, metavar="NAME=COMMAND", help="A program that speaks JSON lines. Repeatable.")
@click.option("--workspace", metavar="DIR", help="A folder of which each session gets a copy to work in.")
@click.option("--mount", "mounts", multiple=True, metavar="PATH", help="Show this in the jail, read-only. Repeatable.")
@click.option(
    "--provider-mode", default="mock", metavar="MODE", help="mock plays the transcript (default); live forwards."
)
@click.option("--provider-url", metavar="URL", help="The base URL that live forwards to.")
@click.option(
    "--provider-key-env", metavar="NAME", help="The variable with its key. Default: the provider's usual one."
)
@click.option("--timeout", default=120.0, metavar="SECONDS", help="The longest that a turn may take. Default: 120.")
@click.option("--repeat", default=1, metavar="N", help="Run each side N times, to tell instability from drift.")
@click.option(
    "--jobs",
    type=int,
    metavar="N",
    help="How many transcripts run at once. Default: 1, or all that a cluster can take.",
)
@cluster_option
@worker_dir_option
@click.option(
    "--fail-on",
    default="structural",
    metavar="CLASS",
    help="The mildest class that fails, or never. Default: structural.",
)
@click.option(
    "--output-dir",
    default=os.path.join(".retape", "drift"),
    metavar="D",
    help="For the reports. Default: .retape/drift.",
)
@click.option("--no-sandbox", is_flag=True, help="Run the transcripts' commands on this machine, with no jail.")
@json_option
@store_option
def command(
    runtime_pair: str,
    transcripts: str,
    runtime: tuple[str, ...],
    jobs: int | None,
    cluster: str | None,
    worker_dir: str | None,
    output_dir: str,
    no_sandbox: bool,
    json: bool,
    store: str | None,
    **options: Any,
) -> None:
    """Run transcripts through two runtimes, and name the first turn where they part. Exits 1 on drift."""
    from retape.drift import compare_runtimes, report
    from retape.drift.summary import plain
    from retape.viewer.report import write_drift_report

    pair = [name.strip() for name in runtime_pair.split(",")]
    if len(pair) != 2 or not all(pair):
        raise InvalidInput(f"--runtime-pair takes two names, such as pi,codex, not {runtime_pair!r}")
    check_cluster_options(cluster, worker_dir)
    runtimes = dict(map(_definition, runtime))
    with ExitStack() as stack:
        if cluster is not None:
            from retape.batch.cluster import Cluster

            options["_cluster"] = stack.enter_context(closing(Cluster(cluster, worker_dir, jobs)))
        summary = compare_runtimes(
            pair[0],
            pair[1],
            transcripts,
            runtimes=runtimes,
            jobs=1 if jobs is None else jobs,
            sandbox=not no_sandbox,
            output_dir=output_dir,
            store=store,
            progress=stack.enter_context(progress("Running turns", "Ran {} turns, counting both sides.")),
            **options,
        )
    with store_for(store) as opened:
        write_drift_report(os.path.join(output_dir, "report.html"), plain(summary), opened)
    if json:
        print_json(summary, indent=2)
    else:
        for result in summary.transcripts:
            failed = result.error or any(map(summary.fails, result.drift))
            colour = "red" if failed else "yellow" if result.first_drift_at_turn else "green"
            print(paint(f"{result.name}: {report.headline(result)}", colour))
            print("".join(paint(f"  {line}".rstrip(), None) + "\n" for line in report.details(summary, result)))
        print(paint(report.totals(summary), "bold"), flush=True)
    say(f"Wrote report.md, report.html, summary.json and junit.xml in {output_dir}.")
    raise SystemExit(2 if any(result.error for result in summary.transcripts) else 0 if summary.ok else 1)


def _definition(text: str) -> tuple[str, str]:
    name, _, program = text.partition("=")
    if not name.strip() or not program.strip():
        raise InvalidInput(f'--runtime takes NAME=COMMAND, such as "mine=python agent.py", not {text!r}')
    return name.strip(), program
