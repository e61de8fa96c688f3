"""A certificate authority for one run, so that the proxy can read a program's HTTPS calls.

The authority's key is never written anywhere. Its certificate is in a temporary file, which only the program's
variables name, so nothing else on the machine comes to trust it.
"""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

# Each names a file of authorities to trust, for one family of clients or another.
_VARIABLES = (
    *("SSL_CERT_FILE", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"),
    *("REQUESTS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "DENO_CERT", "CODEX_CA_CERTIFICATE"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def _named_files(environ: Mapping[str, str]) -> list[str]:
    return [*dict.fromkeys(environ[name] for name in _VARIABLES if environ.get(name))]


def trust_named(context: ssl.SSLContext, environ: Mapping[str, str]) -> ssl.SSLContext:
    """Add the authorities that a program would have trusted by itself. Like Node, pass over a file that is no use."""
    for path in _named_files(environ):
        with suppress(OSError):
            context.load_verify_locations(path)
    return context


class Authority:
    """Making one raises ImportError without the `https` extra."""

    def __init__(self) -> None:
        import trustme

        self._signer = trustme.CA(organization_name="retape, for one run")
        self._contexts: dict[str, ssl.SSLContext] = {}

    def context(self, host: str) -> ssl.SSLContext:
        """For a server that answers as this host. It offers no HTTP/2, so clients speak HTTP/1.1."""
        if host not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            self._signer.issue_cert(host).configure_cert(context)
            self._contexts[host] = context
        return self._contexts[host]

    @contextmanager
    def trusted(self, environ: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Variables that make a program trust this authority, besides those that it trusted before."""
        import certifi

        # Most of the variables replace a client's list, and a host that is passed through shows its real certificate.
        usual = ssl.get_default_verify_paths().cafile or certifi.where()
        with tempfile.NamedTemporaryFile(prefix="retape-authority-", suffix=".pem") as file:
            file.write(self._signer.cert_pem.bytes())
            for path in dict.fromkeys(map(os.path.realpath, (usual, *_named_files(environ)))):
                # Only certificates: a stray byte can make a client refuse the file, and a key is not to be copied.
                with suppress(OSError), open(path, "rb") as source:
                    file.writelines(found + b"\n" for found in _CERTIFICATE.findall(source.read().replace(b"\r", b"")))
            file.flush()
            yield dict.fromkeys(_VARIABLES, file.name)
