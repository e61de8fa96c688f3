"""The proxy's upstreams: which base-URL variable stands for which real URL, and which keys a replay has to supply.

An upstream is served under a name of its own, followed by its real path. A recording notes its upstreams as the
variables that the program would have read, so a replay finds them in the session and needs no configuration.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from retape.engine.port import Port
from retape.engine.run import Run
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.manifest import Redaction
from retape.model.redaction import PLACEHOLDER, Redactor, placeholder


class _Provider(NamedTuple):
    default: str
    key: str
    # What follows the base URL in one of its calls.
    call: str


_PROVIDERS = {
    "OPENAI_BASE_URL": _Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", "/(chat/completions|responses|embeddings)$"
    ),
    "ANTHROPIC_BASE_URL": _Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "/v1/messages$"),
    "GOOGLE_GEMINI_BASE_URL": _Provider(
        "https://generativelanguage.googleapis.com", "GEMINI_API_KEY", r"/v1\w*/models/.+:"
    ),
}
# Some libraries prefer these when they are set, and would go past the proxy.
_ALIASES = ("OPENAI_API_BASE", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL", "GEMINI_API_BASE")
# Anthropic's own SDKs add /v1 to their base URL. The Vercel AI SDK does so only if that is Anthropic's real address.
_UNVERSIONED = re.compile(r"/(messages|models|files|skills)(/|$)")
# How keys of each kind begin, which is no secret. Programs such as Pi send other fields for another kind of key.
_KEY_KINDS = ("sk-ant-oat", "sk-ant-", "sk-")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Upstream(NamedTuple):
    # Empty for a recorded host that no variable is known for.
    variable: str
    url: str

    @property
    def name(self) -> str:
        return self.variable.lower().removesuffix("_base_url").removeprefix("google_") or self.host

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def path(self) -> str:
        """Where the proxy serves it."""
        return f"/{self.name}{urlsplit(self.url).path}"

    def resolve(self, path: str) -> str | None:
        """The real URL for one of the proxy's paths, if that lies within this upstream."""
        rest = _after(self.path, path)
        if rest is None or ".." in re.split(r"[/\\]", unquote(rest)):
            return None
        if self.variable == "ANTHROPIC_BASE_URL" and self.path.rstrip("/") == "/anthropic" and _UNVERSIONED.match(rest):
            rest = f"/v1{rest}"
        return self.url.rstrip("/") + rest

    def locate(self, url: str) -> str | None:
        """The proxy's path for a real URL, if that lies within this upstream."""
        parts = urlsplit(self.url)
        rest = _after(f"{parts.scheme}://{self.host}{parts.path}", url)
        return None if rest is None else self.path.rstrip("/") + rest


def _after(base: str, text: str) -> str | None:
    base = base.rstrip("/")
    return text[len(base) :] if text.startswith(base) and text[len(base) :][:1] in ("", "/", "?") else None


def is_base_url(url: object) -> bool:
    with suppress(ValueError):
        if isinstance(url, str) and re.fullmatch(r"https?://[!-~]+", url) and not re.search("[?#]", url):
            return bool(urlsplit(url).hostname) and urlsplit(url).port != 0
    return False


def configured(environ: Mapping[str, str], named: Iterable[str]) -> list[Upstream]:
    """The usual providers, and those that the user has named as `VARIABLE` or `VARIABLE=URL`."""
    urls = {variable: environ.get(variable) or provider.default for variable, provider in _PROVIDERS.items()}
    urls |= {variable: environ[variable] for variable in _ALIASES if environ.get(variable)}
    for spec in named:
        variable, _, url = spec.partition("=")
        if not _VARIABLE.fullmatch(variable):
            raise InvalidInput(
                "an upstream is named as VARIABLE or VARIABLE=URL, such as SEARCH_URL=https://example.com"
            )
        urls[variable] = url or environ.get(variable) or urls.get(variable, "")
    upstreams: dict[str, Upstream] = {}
    for variable, url in urls.items():
        if not is_base_url(url.strip()):
            problem = "is not an http:// or https:// URL without a query" if url else "is not set"
            raise InvalidInput(
                f"{variable} {problem}. Give its real address: --upstream {variable}=https://example.com"
            )
        upstream = Upstream(variable, url.strip())
        if upstreams.setdefault(upstream.name, upstream) is not upstream:
            raise InvalidInput(f"{variable} and {upstreams[upstream.name].variable} would share one path. Rename one.")
    return list(upstreams.values())


def note(run: Run, upstreams: Sequence[Upstream], environ: Mapping[str, str]) -> None:
    """Keep the upstreams in a new session, with the names of the keys that were set for them."""
    for variable, url in upstreams:
        Port.main(run).note(effects.ENVIRONMENT, "system", {"name": variable, "value": url, "upstream": True})
    makers = ("GEMINI_", *(f"{upstream.variable.partition('_')[0]}_" for upstream in upstreams))
    for name in _secret(name for name in sorted(environ) if name.startswith(makers) and environ[name]):
        kind = next(({"begins": kind} for kind in _KEY_KINDS if environ[name].startswith(kind)), {})
        Port.main(run).note(effects.ENVIRONMENT, "system", {"name": name, "value": placeholder(name), **kind})
    run.commits.commit()


def _secret(names: Iterable[str]) -> Iterator[str]:
    judge = Redactor(Redaction())
    return (
        name
        for name in names
        if name.isupper() and _VARIABLE.fullmatch(name) and judge.is_secret_variable(name, placeholder(name))
    )


def is_request(event: Event) -> bool:
    return effects.is_start(event) and "url" in event.payload and not event.payload.get("background")


def recorded(events: Sequence[Event]) -> list[Upstream]:
    """Upstreams that cover every call of a session, however it was made. A replay never connects to them."""
    urls = list(dict.fromkeys(event.payload["url"] for event in events if is_request(event)))
    noted = [event.payload for event in events if event.type == effects.ENVIRONMENT]
    known = {
        fields["name"]: Upstream(fields["name"], fields["value"])
        for fields in noted
        if (fields.get("upstream") or fields["name"] in (*_PROVIDERS, *_ALIASES))
        and _VARIABLE.fullmatch(fields["name"])
        and is_base_url(fields["value"])
    }
    if not any(fields.get("upstream") for fields in noted):
        for variable, provider in _PROVIDERS.items():
            known[variable] = _as_called(known.get(variable, Upstream(variable, provider.default)), urls)
    upstreams = list(known.values())
    for url in urls:
        origin = "/".join(url.split("/", 3)[:3])
        if is_base_url(origin) and all(upstream.locate(url) is None for upstream in upstreams):
            upstreams.append(Upstream("", origin))
    return upstreams


def _as_called(likely: Upstream, urls: Sequence[str]) -> Upstream:
    """A program that ran with no proxy may have been given its base URL in some way that only its calls show."""
    call = _PROVIDERS[likely.variable].call
    bases = [url[: found.start()] for url in urls if (found := re.search(call, url))]
    choices = [likely, *(Upstream(likely.variable, base) for base in bases if is_base_url(base))]
    return next((one for one in choices if any(map(one.locate, urls))), likely)


def placeholder_keys(events: Sequence[Event], upstreams: Sequence[Upstream]) -> dict[str, str]:
    """Stand-ins for the keys that the recording had. A program may choose its provider by which keys are set."""
    noted = [event.payload for event in events if event.type == effects.ENVIRONMENT]
    names = [fields["name"] for fields in noted]
    kinds = {fields["name"]: fields["begins"] for fields in noted if fields.get("begins") in _KEY_KINDS}
    requests = [event.payload for event in events if is_request(event)]
    for request in requests:
        names += PLACEHOLDER.findall(f"{request.get('headers')} {request.get('query')}")
    keys = list(_secret(dict.fromkeys(names)))
    for upstream in upstreams:
        provider = _PROVIDERS.get(upstream.variable)
        if provider and any(upstream.locate(request["url"]) for request in requests):
            makers = {upstream.variable.partition("_")[0], provider.key.partition("_")[0]}
            if not any(key.partition("_")[0] in makers for key in keys):
                keys.append(provider.key)
    return {name: f"{kinds[name]}_stand_in_for_{name}" if name in kinds else placeholder(name) for name in keys}
