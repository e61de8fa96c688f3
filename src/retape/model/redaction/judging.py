"""Whether a value is a secret, going by its name, by where it stands and by how it looks.

The less that a name says, the more the value has to look like a credential. `password` takes nearly anything, `token`
only what looks random, and `sort_key` nothing.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Literal

from retape.model.patterns import deferred

# A field of data or a setting; a part of a query, form or command line; an HTTP header; an environment variable.
Place = Literal["field", "parameter", "header", "variable"]


class Takes(IntEnum):
    """The values that are secrets under a name."""

    NOTHING = 0
    # One long unbroken run of random characters.
    OPAQUE = 1
    RANDOM = 2
    # Whatever is more than plain words and numbers.
    UNUSUAL = 3
    ANYTHING = 4


# Every name that can take a secret in running text holds one of these.
STEMS = ("key", "token", "secret", "pass", "pwd", "auth", "cookie", "credential", "sig=", "signature=", "appid=")

# What may follow the part of a name that counts, as in `API_KEY_2` and `SecretString`.
_TAIL = r"(?:_?(?:\d+|value|string|base|data|b64|base64|prod|production|live|test|dev|staging|confirmation))?$"
_ORDINARY = (
    r"(?:^|_)(?:sort|partition|primary|foreign|range|hash|row|cache|object|s3|dedup|routing|group|shard|index|lookup"
    r"|issue|project|public|pub|publishable|site|idempotency|correlation|gpg|websocket)_?key$"
    r"|(?:^|_)(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|delta|resume|start|starting|stop|end"
    r"|eos|bos|pad|unk|sep|mask|cls|idempotency)_?token$|(?:^|_)(?:max|has|is|use|show|require|forgot)_"
)
_CREDENTIAL = (
    r"(?:password|passwd|passphrase|requirepass|api_?key|api_?secret|(?:^|_)(?:(?:secret|access|private|subscription)_?key"
    r"|(?:client|app|consumer|jwt|webhook|signing|shared|session)_?secret|secret_value"
    rf"|(?:access|refresh|id|auth|oauth|api|bearer|session|security|private|bot)_?token)){_TAIL}"
)
_KINDS_OF_KEY = (
    "account|admin|app|application|auth|client|consumer|deploy|developer|encryption|functions|hmac|license|master|preshared"
    "|role|server|service|session|signing|ssh|tls|write|anthropic|aws|azure|gemini|google|openai|sendgrid|stripe"
)
# As in `TOKEN_FILE` and `AUTH_MODE`.
_ABOUT_A_SECRET = (
    "file|path|dir|url|uri|name|limit|count|max|budget|size|type|ttl|arn|mode|method|provider|encoding|model|prefix"
    "|format|algorithm|scheme|endpoint|host|domain|region|user|username|version|field|column"
)
_EVERYWHERE = (Takes.NOTHING, _ORDINARY), (Takes.ANYTHING, _CREDENTIAL)
_FIELDS = (
    (Takes.UNUSUAL, rf"(?:^|_)(?:secret|pass|pwd|passcode){_TAIL}"),
    (Takes.RANDOM, rf"(?:token|(?:^|_)(?:{_KINDS_OF_KEY})_?key|(?:^|_)(?:credentials?|auth|cookie)){_TAIL}"),
    (Takes.RANDOM, r"(?:^|_)(?:authorization|authentication|code_verifier|device_code|(?:client|saml)_assertion)$"),
)
# The first rule that fits a name decides.
_RULES: dict[Place, tuple[tuple[Takes, str], ...]] = {
    "field": (*_EVERYWHERE, *_FIELDS),
    "parameter": (
        *_EVERYWHERE,
        (Takes.UNUSUAL, r"^(?:token|auth|sig|signature|x_(?:amz|goog)_(?:signature|credential))$"),
        *_FIELDS,
        (Takes.OPAQUE, r"(?:^|_)key$|^(?:appid|code|assertion)$"),
    ),
    "header": (
        *_EVERYWHERE,
        (
            Takes.ANYTHING,
            r"(?:^|_)(?:auth|authorization|authentication|secret|token)$|^openai_(?:organization|project)$",
        ),
        (Takes.ANYTHING, rf"(?:^|_)(?:{_KINDS_OF_KEY})_key$"),
        *_FIELDS,
        (Takes.RANDOM, r"(?:^|_)(?:key|session|organization_id|honeycomb_team|jwt|assertion)$"),
    ),
    "variable": (
        *_EVERYWHERE,
        (Takes.NOTHING, rf"(?<!webhook)_(?:{_ABOUT_A_SECRET})$|^pwd$"),
        (Takes.ANYTHING, rf"(?:token|secret|_pass|_pwd|(?:^|_)(?:{_KINDS_OF_KEY})_key){_TAIL}"),
        (
            Takes.UNUSUAL,
            r"(?:(?:^|_)(?:key|pass|pat|credentials?|dsn|auth)|apikey|token|secret|password|webhook)(?:_|$)",
        ),
        *_FIELDS,
    ),
}

_WORD = r"[A-Z]?[a-z]{1,15}+(?:[A-Z][a-z]{2,15}+|At|By|Id|Of|To)*+|[A-Z]{1,15}+|\d++|[^\W_]{1,3}+"
_PLAIN = deferred(rf"(?:(?:{_WORD})?(?:[-_./: ,]|$))++")
_PATH = deferred(r"(?:~|\.\.?)/|[A-Za-z]:\\|/[\w.-]+/(?:[\w/]*[._-]|[a-z/]+$)|(?:[\w.-]++/)++[\w-]++\.\w{1,5}$")
_ADDRESS = deferred(r"\w+://|arn:|0x[0-9a-fA-F]{40}$")
# What source code, documentation and other tools put where a secret will go, or has been.
_TEMPLATE = deferred(
    r"\$?\{.*\}|\$\(.*|\$[A-Z_]+\d?|\$[a-z_]+|\$\d|%\w+%|%(?:\(\w+\))?s|<[^<>]*>|\[[\w -]*\]"
    r"|[\w-]{0,8}(?:\.{3}|…|\*{3,}).{0,4}"
    r"|(?:[A-Z]++_)++(?:KEY|KEY_ID|TOKEN|SECRET|PASSWORD)"
    r"|(?i:[x*•#-]*|none|null|nil|undefined|true|false|str|string|redacted|(?:os\.environ/|env:)\w+|your[-_ ][a-z_ -]+)"
)
# What a form or a translation calls the field: capitalised words, or a script that has no capitals.
_LABEL = deferred(r"[A-ZÀ-ÞА-Я][a-zß-ÿа-я'’]*(?:[ -][^\W\d_][^\W\d_]*[,'’]?| \d{1,3})*[.:?…]?|[^\x00-\u052f]+")  # noqa: RUF001
SCHEME_WORDS = "(?:[Bb]earer|[Bb]asic|[Tt]oken|Bot|Api-?Key|SSWS|OAuth)"
# A made-up key says what it is. With only letters and underscores it may be a field's name instead.
_SAYS_SECRET = deferred(r"(?![a-z]*_[a-z_]*$|(?i:passwords?)$)\S*?(?i:secret|token|key|passw)\S*")
_STAND_IN = deferred(
    r"(?i:(?:sk-)?(?:dummy|fake|unused|placeholder|changeme|no(?:t-needed|-key))\S*|test|empty|key|x|k)"
)
_SECRET_COOKIE = deferred(r"(?i)sess|sid|auth|token|jwt|login|secret|key")
_ID = deferred(r"[0-9a-fA-F-]+|.{0,19}")
_RUN = deferred(r"[A-Za-z0-9]{16,}")
_DIGIT, _LETTER = deferred(r"\d"), deferred(r"[^\W\d_]")


@lru_cache(4096)
def words(name: str) -> str:
    """`X-Api-Key`, `xApiKey` and `x[api_key]` are all `x_api_key`."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]+", "_", name).strip("_").lower()


# Most names are told from these at once, and then no rule has to be compiled.
_OTHER_STEMS = "code assertion session openai organization honeycomb jwt dsn webhook _pat"
_WORTH_A_LOOK = (*(stem.rstrip("=") for stem in STEMS), *_OTHER_STEMS.split())


@lru_cache(4096)
def takes(name: str, place: Place) -> Takes:
    lower = name.lower()
    if len(name) > 100 or not any(stem in lower for stem in _WORTH_A_LOOK):
        return Takes.NOTHING
    spelled = words(name)
    return next((level for level, rule in _RULES[place] if re.search(rule, spelled)), Takes.NOTHING)


@lru_cache(4096)
def is_ambiguous(name: str) -> bool:
    """Whether it names a credential in one API and a row, a file or a coin in another."""
    spelled = words(name)
    return spelled == "token" or (spelled != "appid" and takes(name, "parameter") is Takes.OPAQUE)


def may_be_an_id(value: str) -> bool:
    return _ID.fullmatch(value) is not None


def says_secret(value: str) -> bool:
    return 8 <= len(value) <= 200 and _SAYS_SECRET.fullmatch(value) is not None and not is_path(value)


def is_stand_in(value: str) -> bool:
    """Whether it is what people give for a key when they have none."""
    return _TEMPLATE.fullmatch(value) is not None or _STAND_IN.fullmatch(value) is not None


def is_plain(value: str) -> bool:
    """Whether it is only words and numbers, as `reports/2030/q1-summary.pdf` is."""
    return _PLAIN.fullmatch(value) is not None


def is_template(value: str) -> bool:
    return "__redacted_" in value or _TEMPLATE.fullmatch(value) is not None


def is_label(value: str) -> bool:
    return _LABEL.fullmatch(value) is not None


def is_path(value: str) -> bool:
    return _PATH.match(value) is not None


def is_random(value: str) -> bool:
    return len(value) >= 16 and _is_unusual(value) and not _ADDRESS.match(value)


def is_opaque(value: str) -> bool:
    """Whether it has a long unbroken part that looks random, and does not end as a file's name or a call does."""
    return "." not in value[-5:] and "(" not in value and any(map(is_random, _RUN.findall(value)))


def _is_unusual(value: str) -> bool:
    return value.isascii() and " " not in value and not (is_plain(value) or is_path(value))


def is_secret(level: Takes, value: str) -> bool:
    if not level or is_template(value):
        return False
    if level is Takes.ANYTHING:
        return not is_path(value)
    if level is Takes.UNUSUAL:
        return len(value) >= 6 and _is_unusual(value) and not _ADDRESS.match(value)
    return is_random(value) and (level is Takes.RANDOM or is_opaque(value))


def is_secret_cookie(name: str, value: str) -> bool:
    """A preference such as `lang=en` is not, and the program may read it."""
    return bool(_SECRET_COOKIE.search(name)) or len(value) >= 16 or is_secret(Takes.UNUSUAL, value)


def is_distinctive(value: str) -> bool:
    """Whether a secret can be removed wherever it turns up. With `postgres`, ordinary text would go too."""
    if len(value) >= 14 or (len(value) >= 6 and _DIGIT.search(value) and _LETTER.search(value)):
        return True
    return len(value) >= 8 and (not is_plain(value) or says_secret(value))
