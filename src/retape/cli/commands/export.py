"""`retape export`"""

import os
from contextlib import suppress

import click

from retape.base.settings import read_settings
from retape.base.terminal import counted, say
from retape.cli.commands.view import workflow_option
from retape.cli.options import Source, complete_session, entry_option, examples, session_or_latest, store_option
from retape.engine.record.late_secrets import for_sharing
from retape.model.errors import InvalidInput, StoreError
from retape.model.frozen import encode
from retape.model.manifest import Session
from retape.store.bundle import replacing, write_bundle
from retape.store.store import Store

EXAMPLES = (
    "retape export triage -o triage.jsonl",
    "retape export -o latest.jsonl.zst",
    "retape export triage -o triage.html",
    "retape export triage --otlp http://localhost:4318",
    "retape export 3fa2 --as-test tests/test_teapot.py",
    "retape export before --compare after -o change.html",
)

_TRACE = ".otlp.json"


@click.command(epilog=examples(EXAMPLES))
@click.option("--output", "-o", metavar="FILE", help="A .jsonl, .jsonl.zst, .html or .otlp.json file.")
@click.option(
    "--otlp",
    metavar="[URL]",
    is_flag=False,
    flag_value="",
    help="Post it to an OpenTelemetry collector. Default: OTEL_EXPORTER_OTLP_ENDPOINT.",
)
@click.option("--as-test", metavar="FILE", help="Write a call of an entry as a pytest file, and its bundle.")
@entry_option
@session_or_latest
@click.option("--compare", metavar="OTHER", shell_complete=complete_session, help="Put this session beside it.")
@workflow_option
@store_option
def command(
    output: str | None,
    otlp: str | None,
    as_test: str | None,
    entries: tuple[str, ...],
    session: str | None,
    compare: str | None,
    workflow: str | None,
    store: str | None,
) -> None:
    """Write a session as a file to commit or to share: a bundle, the viewer's page, a trace or a test."""
    if otlp is not None or (output or "").endswith(_TRACE):
        if as_test or compare or workflow or not (output or _TRACE).endswith(_TRACE):
            raise InvalidInput(f"a trace goes to --otlp or a {_TRACE} file, without --as-test, --compare or --workflow")
        _export_trace(output, otlp, session, store)
        return
    if as_test is not None:
        if output or compare or workflow:
            raise InvalidInput("--as-test goes without --output, --compare and --workflow")
        _write_test(as_test, entries, session, store)
        return
    if output is None:
        raise InvalidInput("say where to write it, as in --output run.jsonl or --as-test tests/test_run.py")
    is_page = output.endswith(".html")
    if not is_page and not output.endswith((".jsonl", ".jsonl.zst")):
        raise InvalidInput(
            f"a bundle's name ends in .jsonl or .jsonl.zst, a page's in .html, a trace's in {_TRACE},"
            f" and {output!r} does not"
        )
    if not is_page and (compare or workflow):
        raise InvalidInput("--compare and --workflow are for an .html file")
    if is_page:
        count = _write_page(output, [session, *filter(None, [compare])], store, workflow)
    else:
        count = _write_bundle(output, session, store)
    say(f"Exported {counted(count, 'event')} to {output}.")


def _log(store: Store, session_id: str, output: str) -> None:
    with suppress(StoreError):
        store.log(session_id, "exported", output)


def _scanned(session: Session) -> Session:
    shared, found = for_sharing(session, os.environ)
    if found:
        say(found)
    return shared


def _write_bundle(output: str, session: str | None, store: str | None) -> int:
    with Source(session, store) as source:
        write_bundle(output, *_scanned(source.load()))
        if source.store is not None:
            _log(source.store, source.manifest.id, output)
    return source.manifest.event_count


def _export_trace(output: str | None, url: str | None, session: str | None, store: str | None) -> None:
    from retape.otlp.sending import Collector, resource_of
    from retape.otlp.spans import envelope, spans_of

    collector = None if url is None else Collector(url, os.environ)
    with Source(session, store) as source:
        manifest, events = _scanned(source.load())
        spans, resource = spans_of(manifest, events), resource_of(manifest, os.environ)

        def done(place: str) -> None:
            if source.store is not None:
                _log(source.store, manifest.id, place)
            say(f"Exported {counted(len(spans), 'span')} to {place}, as trace {spans[0]['traceId']}.")

        if output is not None:
            with replacing(output) as file:
                file.write(encode(envelope(spans, resource)) + b"\n")
            done(output)
        if collector is not None:
            collector.send(spans, resource)
            done(collector.label)


def _write_test(path: str, entries: tuple[str, ...], session: str | None, store: str | None) -> None:
    from retape.cli.as_test import write_test
    from retape.launch.entries import allowed_entry, entry_refused

    settings = read_settings().with_(entries=entries)
    with Source(session, store, settings) as source:
        manifest = source.manifest
        if manifest.entry is None:
            remedy = "For any other, write a test with @pytest.mark.retape."
            raise InvalidInput(f"--as-test takes a call of an entry, which {source.label} is not. {remedy}")
        entry = entries[0] if len(entries) == 1 else allowed_entry(manifest, settings, bundle=bool(source.bundle))
        if entry is None:
            raise InvalidInput(entry_refused(manifest.entry))
        bundle = write_test(path, entry, _scanned(source.load()))
        if source.store is not None:
            _log(source.store, manifest.id, str(bundle))
    say(f"Wrote {path} and its bundle, {bundle}. Commit both.")


def _write_page(output: str, sessions: list[str | None], store: str | None, workflow: str | None) -> int:
    from retape.cli.viewing import library_of, scanned_for_secrets
    from retape.viewer.report import write_report

    with library_of(sessions, store, workflow) as (library, ids):
        with scanned_for_secrets(library, ids):
            write_report(output, library, ids)
        for id in ids:
            _log(library.store, id, output)
        return sum(library.store.manifest(id).event_count for id in set(ids))
