"""Secrets that their own shape gives away, and personal data. Each pattern costs time linear in its text."""

import re
from binascii import a2b_base64
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from retape.model.frozen import printable
from retape.model.patterns import deferred
from retape.model.redaction import judging


class Found(NamedTuple):
    """`value` is the secret itself, where the text may have it escaped. A `sought` one is looked for elsewhere too."""

    start: int
    end: int
    label: str
    value: str
    sought: bool = False
    in_base64: bool = False


# A key is one of these, and then at least 16 random characters.
PREFIXES = {
    "api_key": "sk- sk_ gsk_ xai- pplx- hf_ api_org_ lsv2_ tvly- r8_ nvapi- csk- fw_ pcsk_ jina_ e2b_",
    "google_key": "AIza ya29. GOCSPX-",
    "aws_key": "bedrock-api-key-",
    "github_token": "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_",
    "gitlab_token": "glpat- glptt- glrt- gldt- glcbt- glft- glffct- glimt- gloas- glsoat- glagent- GR1348941",
    "slack_token": "xoxa- xoxb- xoxe- xoxe. xoxo- xoxp- xoxr- xoxs- xapp-",
    "vault_token": "hvs. hvb. hvr. dp.pt. dp.st. ops_eyJ AGE-SECRET-KEY-1",
    "registry_token": "npm_ pypi-AgE rubygems_ CLOJARS_ dckr_pat_ AKCp",
    "service_key": "rk_live_ rk_test_ whsec_ sq0atp- sq0csp- shpat_ shpca_ shppa_ shpss_ SG. xkeysib- ATATT3 lin_api_"
    " dop_v1_ doo_v1_ dor_v1_ HRKU- fo1_ pscale_tkn_ pscale_pw_ pscale_oauth_ sbp_ sb_secret_ pul- pnu_ PMAK- glsa_"
    " NRAK- NRII- dt0c01. sgp_ squ_ sqp_ sqa_ rdme_ tfp_ p8e- dnkey- fio-u- duffel_live_ shippo_live_ EZAK LTAI AQVN"
    " ntn_ sntryu_",
}
_LABELS = {prefix: label for label, prefixes in PREFIXES.items() for prefix in prefixes.split()}
_OTHER_KEYS = {
    "aws_key": r"A[KS]IA[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/]{100,}+=*",
    "jwt": r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+",
    "api_key": r"sk-(?:ant|proj|or|test|live|fake)-[\w-]{8,}",
    "google_key": r"(?<=\b1//)0[\w-]{40,}",
    "bot_token": r"(?<=\d{6}:)AA[\w-]{32,}",
    "service_key": r"dapi[a-f0-9]{32}\b|pat[A-Za-z0-9]{14}\.[a-f0-9]{64}|(?:glc_|fm2_|sntrys_)[\w+/]{32,}+[\w+/=]*",
}
# A key can also begin after an escape, a colour code or a few other words.
_LEAD = r"(?:(?<=\\)(?:[nrt]|u[0-9a-fA-F]{4})|(?<=%)[0-9A-F]{2}|(?<=[\[;])\d{1,2}m)?(?:\w*+[.-]){0,2}?"
_IN_KEYS = bytes(97 if byte < 128 and (chr(byte).isalnum() or chr(byte) in "_-.") else 32 for byte in range(256))
_LONG_RUN = deferred(b"a" * 16 + b"a*")

_PASSWORD = r"""\\?["']?(?P<secret>[^\s"'\\]{1,200}+)"""
# Each has a text, in lower case, that is looked for first. Only the group `secret` goes, if there is one.
_IN_CONTEXT = (
    (
        "private key",
        "private_key",
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[^-\"]|-(?!----)){20,}+-----END [A-Z0-9 ]{0,40}-----|(?:(?:\s|\\+[nr]){1,20}+[A-Za-z0-9+/=]{16,}+)++)",
    ),
    ("bearer ", "bearer", r"[Bb]earer (?P<secret>(?=[\w.~+/-]{0,200}?\d)[\w.~+/-]{12,}+=*)"),
    ("basic ", "basic", r"Basic (?P<secret>[A-Za-z0-9+/]{10,2000}+=*)"),
    ("@", "password", r"://[^\s:/@\"]{0,100}:(?P<secret>[^\s/\"\\]{1,200})@(?=[\w\[${])"),
    ("@", "url_token", r"://(?P<secret>(?=[\w-]{0,200}?\d)[\w-]{20,200}+)@"),
    ("@tcp(", "password", r":(?P<secret>[^\s:@\"\\]{1,200}+)@tcp\("),
    ("oracle:", "password", r"oracle:\w++:\w++/(?P<secret>[^\s@\"\\]{1,200}+)@"),
    ("auth", "password", rf"""[Aa]uth=?\(\\?["'][^\s"']{{1,100}}+["'], ?(?=\\?["']){_PASSWORD}"""),
    ("</key>", "password", r"(?i:password|token|secret|api_?key)</key>(?:\s|\\[nrt])*+<string>(?P<secret>[^<]++)"),
    (
        "variable ",
        "password",
        rf"""(?i:password|secret|token|api_key)\\?" \{{[^{{}}]{{0,400}}?default +=[ ](?=\\?"){_PASSWORD}""",
    ),
    ("psk=", "password", rf"""psk=(?=\\?"){_PASSWORD}"""),
    ("form-data", "password", rf"""(?i:password|secret|api_?key)\\?"(?:\r\n|\\r\\n){{2}}(?!--){_PASSWORD}"""),
    ("redis-cli", "password", rf"redis-cli [^\n|;&]{{0,200}}?(?<= )-a {_PASSWORD}"),
    ("/services/t", "webhook", r"/services/T[A-Z0-9]{6,}+/B[A-Z0-9]{6,}+/(?P<secret>\w{16,})"),
    ("webhook", "webhook", r"/(?:api/webhooks/\d++|IncomingWebhook)/(?P<secret>[\w-]{20,})"),
    ("/bot", "bot_token", r"/bot(?P<secret>\d{5,}+(?::|%3A)[\w-]{16,})"),
    ("curl ", "password", rf"""curl [^\n]{{0,300}}?(?<= )(?:-u|--user)[ =]?\\?["']?[\w.@-]*+:{_PASSWORD}"""),
    ("mysql", "password", rf"mysql(?:dump|admin)? [^\n|;&]{{0,200}}?(?<= )-p{_PASSWORD}"),
    (" -p ", "password", rf"(?:sshpass|(?:docker|podman|az) login[^\n|;&]{{0,200}}?) -p {_PASSWORD}"),
    ("identified by", "password", rf"(?i:identified by) (?=\\?['\"]){_PASSWORD}"),
    (":5432:", "password", rf":5432:[\w*-]++:[\w*-]++:{_PASSWORD}"),
)
AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2})"
PERSONAL = (
    ("@", "email", rf"(?:(?<![\w.+\\-])|{AFTER_ESCAPE})[\w.+-]{{1,64}}@(?:[A-Za-z0-9-]++\.)+[A-Za-z]{{2,}}"),
    ("", "phone", r"(?<![\w.+-])(?:\+\d[\d ()-]{7,16}\d|(?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4})(?![\w-])"),
    ("-", "ssn", r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])"),
    ("", "card", r"(?<![\w-])[3-6]\d{3}(?:[ -]\d{4}){3}(?![\w-])"),
    (".", "ip_address", r"(?<![\w.])(?!127\.|0\.0\.0\.0)(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}\d{1,3}(?!\w|\.\d)"),
)
SIGNS = tuple(dict.fromkeys(sign for sign, _, _ in _IN_CONTEXT))

# Signatures and encrypted reasoning stay as they are, since a provider rejects them once altered.
SEALED = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
SEALED_TEXT = deferred(rf'"(?:{"|".join(SEALED)}|redacted_thinking",\s?"data)":\s?"[^"]*')


@cache
def _key() -> re.Pattern[str]:
    others = "|".join(f"(?P<{label}>{shape})" for label, shape in _OTHER_KEYS.items())
    prefixes = "|".join(map(re.escape, _LABELS))
    return re.compile(
        rf"{_LEAD}(?:{others}|(?P<key>(?P<prefix>{prefixes})(?:[\w-]|\.(?=[\w-]{{8}})){{16,}}+))", re.ASCII
    )


def keys_in(text: str, lower: bytes) -> Iterator[Found]:
    """`lower` is the text in lower case, with one byte for each character."""
    for run in _LONG_RUN.finditer(lower.translate(_IN_KEYS)):
        start, end = run.span()
        # A name such as `system_fingerprint` is no key, and a short run need never compile the pattern.
        if text[start:end].replace("_", "").replace(".", "").isalpha() and text[start:end].islower():
            continue
        if (match := _key().match(text, start)) and (group := match.lastgroup):
            key, prefix = match[group], match["prefix"]
            if not prefix or judging.is_random(key[len(prefix) :]):
                yield Found(*match.span(group), _LABELS[prefix] if prefix else group, key)


def in_context(text: str, signs: list[str]) -> Iterator[Found]:
    for sign, label, shape in _IN_CONTEXT:
        if sign in signs:
            for found in matching(text, label, shape):
                if not judging.is_template(found.value) and (label != "basic" or _is_login(found.value)):
                    value = unescaped(found.value, in_url=sign == "@")
                    yield found._replace(value=value, sought=label != "private_key")


def _is_login(encoded: str) -> bool:
    """Whether it is a user and a password in base64, and not just a long word."""
    try:
        login = a2b_base64(encoded).decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def matching(text: str, label: str, shape: str) -> Iterator[Found]:
    for match in re.finditer(shape, text):
        start, end = match.span("secret" if "secret" in match.re.groupindex else 0)
        if start < end:
            yield Found(start, end, label, text[start:end])


def end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def unescaped(value: str, *, in_url: bool = False, times: int = 3) -> str:
    """A value as the program would have it after parsing, so that it gets one placeholder however it is written."""
    import json
    from urllib.parse import unquote

    for _ in range(times):
        if "\\" not in value:
            break
        try:
            value = json.loads(f'"{value}"')
        except ValueError:
            break
    return printable(unquote(value) if in_url else value)
