"""What secrets, the names that they go by, and personal data look like. Each pattern costs time linear in its text."""

from retape.model.patterns import deferred

# Each shape begins with a literal, which is looked for first: most text holds none of them.
SHAPES = {
    "api_key": (("sk-",), r"sk-(?=[\w-]{0,200}?[0-9A-Z])[\w-]{16,}|sk-(?:ant|proj|or|test|live|fake)-[\w-]{8,}"),
    "google_key": (("AIza", "ya29."), r"AIza[\w-]{30,}|ya29\.[\w-]{20,}"),
    "aws_key": (("AKIA", "ASIA"), r"A[KS]IA[A-Z0-9]{16}\b"),
    "github_token": (("ghp_", "gho_", "ghs_", "ghu_", "github_pat_"), r"gh[posu]_\w{20,}|github_pat_\w{20,}"),
    "slack_token": (("xox",), r"xox[abeprs]-[\w-]{10,}"),
    "service_key": (
        ("hf_", "gsk_", "xai-", "glpat-", "k_live_", "k_test_", "lsv2_", "pplx-"),
        r"(?:hf_|gsk_|xai-|pplx-|[sr]k_live_|[sr]k_test_)[A-Za-z0-9]{20,}|(?:glpat-|lsv2_)[\w-]{20,}",
    ),
    "jwt": (("eyJ",), r"(?<!-)eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+"),
    "private_key": (("PRIVATE KEY",), r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{20,}+-----END [A-Z ]{0,32}-----"),
    "bearer": (("Bearer ",), r"Bearer (?P<secret>(?=[\w.~+/-]{0,200}?\d)[\w.~+/-]{12,}=*)"),
}
# A word also begins after an escape, as it does in JSON text or a URL.
AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2})"
URL_PASSWORD = (("@",), r"://[^\s:/@\"]{0,100}:(?P<secret>[^\s/@\"]{1,200})@")
PERSONAL = {
    "email": (("@",), rf"(?:(?<![\w.+\\-])|{AFTER_ESCAPE})[\w.+-]{{1,64}}@(?:[A-Za-z0-9-]++\.)+[A-Za-z]{{2,}}"),
    "phone": (("+", "-", "("), r"(?<![\w.+-])(?:\+\d[\d ()-]{7,16}\d|(?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4})(?![\w-])"),
    "ssn": (("-",), r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])"),
    "card": ((" ", "-"), r"(?<![\w-])[3-6]\d{3}(?:[ -]\d{4}){3}(?![\w-])"),
    "ip_address": ((".",), r"(?<![\w.])(?!127\.|0\.0\.0\.0)(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}\d{1,3}(?!\w|\.\d)"),
}

SECRET_FIELD = deferred(
    r"(?:^|_)(?:api_?key|api_?secret|secret_key|access_key|private_key|subscription_key|client_secret|secret_value|password|passwd"
    r"|passphrase|authorization|cookie|(?:access|refresh|id|auth|api|bearer|session|security|private|bot)_?token)$"
)
# These name a credential in one API and plain data in another, so their value decides.
DOUBTFUL_FIELD = deferred(r"(?:^|_)(?:secret|credentials?)$|^(?:token|key)$")
SECRET_PARAMETER = deferred(r"^(?:key|appid|token|secret|auth|sig|signature|x_(?:amz|goog)_(?:signature|credential))$")
SECRET_HEADER = deferred(r"(?:^|_)(?:auth|key|token|secret|session|organization|project|organization_id)$")
SECRET_VARIABLE = deferred(
    r"(?:(?:^|_)(?:key|pass|pat|credentials?|dsn)|apikey|token|secret|password|passwd|passphrase|_pwd|webhook)(?:_|$)"
)
NOT_SECRET_VARIABLE = deferred(
    r"(?<!webhook)_(?:file|path|dir|url|name|limit|count|max|budget|size|type|ttl)$|(?:^|_)max_"
)

# How the name of a secret field or parameter can end.
FIELD_ENDINGS = (
    *("key", "token", "secret", "password", "passwd", "passphrase", "authorization", "cookie", "credential"),
    *("credentials", "sig", "signature", "auth", "appid"),
)
QUOTED = deferred(r"""\\?["']([\w-]{3,40})\\?["']\s?:\s?(\\?["'])""")
ASSIGNED = deferred(r"(?<![\w-])(?:(?<=[?&])|(--)|(?=[\w-]{5}))([A-Za-z][\w-]{1,40})=(?:\\?[\"'])?")
# As YAML and HTTP headers have it. The name may follow an escaped line break.
LABELLED = deferred(r"(?:(?<![\w\\-])|(?<=\\n))()([A-Za-z][\w-]{2,40}): (?:\\?[\"'])?")
VALUE = deferred(r"[^\s&\"'\\<>]*")
# What source code and documentation put where a secret will go.
TEMPLATE = deferred(r"(?:(?:Bearer|Basic|Token) )?(?:\$?\{+ ?[\w.]*+ ?\}+|\$[A-Z_]+|<[\w -]+>|%s|)")
SEALED = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
SEALED_TEXT = deferred(rf'"(?:{"|".join(SEALED)}|redacted_thinking",\s?"data)":\s?"[^"]*')
