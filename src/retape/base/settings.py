"""Settings: `[tool.retape]` of the nearest `pyproject.toml`, and where the store is."""

import os
from typing import Annotated, Any, Literal

import msgspec

from retape.model import amounts
from retape.model.compare import check_path
from retape.model.errors import InvalidInput
from retape.model.manifest import Redaction

DEFAULT_STORE = os.path.join(".retape", "store.db")


class Pruning(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    """What `retape prune` deletes, unless its options say."""

    older_than: str | None = None
    max_size: str | None = None
    tags: tuple[str, ...] = ()
    keep: Annotated[int, msgspec.Meta(ge=0)] | None = None


_Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class Price(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    """In dollars a million tokens. Those read from a cache or written to it cost as other input, unless it says."""

    input: _Dollars
    output: _Dollars
    cached: _Dollars | None = None
    cache_write: _Dollars | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    store: str | None = None
    durable: bool = False
    tools: tuple[str, ...] = ()
    pass_through: tuple[str, ...] = ()
    trust: bool = False
    # False keeps all that a replay or a fork writes, through its live tools too, out of the real folders.
    write_back: bool = True
    seal: bool = True
    exact: bool = False
    ignore: tuple[str, ...] = ()
    match_headers: tuple[str, ...] = ()
    upstreams: tuple[str, ...] = ()
    redact: Literal["none", "default", "strict"] = "default"
    redact_fields: tuple[str, ...] = ()
    redact_patterns: tuple[str, ...] = ()
    runtimes: dict[str, Any] = {}
    entries: tuple[str, ...] = ()
    # Each is `key=value`. The file may have a table instead.
    tags: tuple[str, ...] = ()
    sample: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    keep: Literal["failed", "none"] = "none"
    # The most that a process holds of its entries' sessions, until they are stored.
    buffer: str = "64MB"
    prune: Pruning = Pruning()
    # By the name of a model, or by a pattern.
    prices: dict[str, Price] = {}

    @property
    def redaction(self) -> Redaction:
        return Redaction(profile=self.redact, fields=self.redact_fields, patterns=self.redact_patterns)

    def store_path(self, given: str | os.PathLike[str] | None = None) -> str:
        return os.fspath(given or os.environ.get("RETAPE_STORE") or self.store or DEFAULT_STORE)

    def with_(self, **given: Any) -> "Settings":
        """Lists given by a flag or an argument add to the file's; other values replace its own."""
        fields = msgspec.structs.asdict(self)
        for name, value in given.items():
            if isinstance(fields[name], tuple):
                fields[name] += (value,) if isinstance(value, str) else tuple(value or ())
            elif value is not None:
                fields[name] = value
        return _checked({name.replace("_", "-"): value for name, value in fields.items()}, "the options")


_CHOICES = {
    "$.prices": "A price is in dollars a million tokens, as in big = { input = 10, output = 30 }, and may have "
    "cached and cache-write. A name with a dot needs quotes",
    "$.redact`": "redact is none, default or strict",
    "$.sample`": "sample is the share of calls to record, from 0 to 1",
    "$.keep`": "keep is failed or none",
    "$.prune": f"prune takes: {', '.join(Pruning.__struct_encode_fields__)}",
}


def _with_tags_listed(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    if isinstance(tags := fields.get("tags"), dict):
        fields = {**fields, "tags": [f"{key}={value}" for key, value in tags.items()]}
    return {**fields, "prune": _with_tags_listed(fields["prune"])} if "prune" in fields else fields


def _checked(fields: Any, source: str) -> Settings:
    try:
        settings = msgspec.convert(_with_tags_listed(fields), Settings)
    except msgspec.ValidationError as error:
        known = f"The settings are: {', '.join(Settings.__struct_encode_fields__)}"
        choices = next((choices for path, choices in _CHOICES.items() if path in str(error)), known)
        raise InvalidInput(f"in {source}: {str(error).replace('`$.', '`')}. {choices}.") from None
    for path in settings.ignore:
        check_path(path)
    if settings.buffer != Settings().buffer:
        amounts.size(settings.buffer, f"in {source}: buffer")
    for tag in settings.tags:
        if not all(tag.partition("=")[:2]):
            raise InvalidInput(f"in {source}: a tag is KEY=VALUE, such as release=1.4, not {tag!r}")
    for entry in settings.entries:
        if not is_entry(entry):
            raise InvalidInput(f"in {source}: an entry is MODULE:FUNCTION, such as app:answer, not {entry!r}")
    return settings


def is_entry(text: str) -> bool:
    module, _, function = text.partition(":")
    names = (*module.replace("-", "_").split("."), *function.split("."))
    return all(name.isidentifier() for name in names) and not module.endswith(".py")


def read_settings() -> Settings:
    folder = os.getcwd()
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if folder == os.path.dirname(folder):
            return Settings()
        folder = os.path.dirname(folder)
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if "retape" not in text:
            return Settings()
        import tomllib

        fields = tomllib.loads(text).get("tool", {}).get("retape", {})
    except (OSError, ValueError, AttributeError) as error:
        raise InvalidInput(f"cannot read {path}: {error}") from None
    settings = _checked(fields, f"[tool.retape] of {path}")
    if settings.store and "://" not in settings.store:
        return settings.with_(store=os.path.join(folder, os.path.expanduser(settings.store)))
    return settings
