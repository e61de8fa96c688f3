"""What every dialect offers, and the steps that are the same in all of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar
from urllib.parse import unquote

from retape.model.conversation import Message, ModelReply, ModelRequest
from retape.wire import sse
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, as_text, decode, mapping, objects, string
from retape.wire.dialects.messages import normalise

_EXCERPT_BYTES = 200

# Parts of a `text_event`: JSON's text, and a member that holds no object and is not an error.
TEXT = rb'"[^"\\\r\n]*+(?:\\[^\r\n][^"\\\r\n]*+)*+"'
PLAIN_MEMBER = rb'"(?!error")\w++": ?+(?:%s|\d++|null|\[\])' % TEXT


class Dialect(ABC):
    name: ClassVar[str]
    # The member of a request that lists what has been said so far.
    history: ClassVar[str] = "messages"
    # A pattern for the lines of a streamed event that carries nothing but text. It need not match all that do.
    text_event: ClassVar[bytes] = b"(?!)"
    # A session of an earlier format holds these calls as plain HTTP, so its replay has to take them for that too.
    since_format: ClassVar[int] = 1

    @abstractmethod
    def matches(self, method: str, path: str) -> bool:
        """Whether this dialect is spoken at a path, as `path_of` gives it."""

    def accepts(self, body: Object) -> bool:
        """Whether a request's body is in this dialect, for a path that other services use too."""
        return True

    @abstractmethod
    def messages(self, body: Object) -> Iterable[Message]:
        """A request's messages, before `normalise`. Each item of its history is read without regard to the others."""

    def model(self, url: str, body: object) -> str | None:
        """The model that a request asks for, without reading its messages."""
        return string(mapping(body).get("model")) or self._model_in(path_of(url)) or None

    def read_request(self, url: str, body: object) -> ModelRequest:
        """Read a request, given its body as parsed JSON."""
        fields = mapping(body)
        return ModelRequest(
            model=self.model(url, fields),
            messages=normalise(self.messages(fields), {}),
            tools=tuple(name for name in self.tools(fields) if name),
            stream=self._streams(path_of(url), fields),
        )

    def read_reply(self, body: bytes) -> ModelReply:
        """Read a decompressed response body: whole or streamed, complete or cut short, an answer or an error."""
        documents = self._documents(body)
        if not documents and body.strip():
            return ModelReply(error="unreadable reply: " + body[:_EXCERPT_BYTES].decode("utf-8", "replace").strip())
        draft = Draft()
        self.read_documents(documents, draft)
        for document in documents:
            draft.error = error_in(document) or draft.error
        return draft.finish()

    def _model_in(self, path: str) -> str:
        return ""

    def _streams(self, path: str, body: Object) -> bool:
        return body.get("stream") is True

    def _documents(self, body: bytes) -> list[Object]:
        """The JSON objects of a response: the whole body, or one for each event of a stream."""
        if body.lstrip().startswith((b"{", b"[")):
            return objects(decode(body))
        return objects([decode(event.data) for event in sse.parse(body)])

    @abstractmethod
    def tools(self, body: Object) -> Iterable[str]:
        """The names of the tools that a request offers."""

    @abstractmethod
    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        """Add a whole response, or the events of a streamed one, to the reply."""


def path_of(url: str) -> str:
    """A URL's path, unescaped and with no slash at its end. Unlike `urlsplit`, this accepts any string."""
    address = url.partition("#")[0].partition("?")[0]
    if not address.startswith("/"):
        address = "/" + address.partition("://")[2].partition("/")[2]
    return unquote(address).rstrip("/")


def error_in(document: Object) -> str:
    """The message of a document's `error` member, or the member itself if it has none."""
    error = document.get("error")
    return (string(mapping(error).get("message")) or as_text(error)) if error else ""
