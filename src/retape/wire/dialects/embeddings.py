"""Embeddings from OpenAI and compatible servers, Gemini and Ollama. They cost tokens, but hold no messages."""

from collections.abc import Iterable

from retape.model.conversation import Message, Usage
from retape.wire.dialects.base import Dialect
from retape.wire.dialects.draft import Draft
from retape.wire.dialects.loose import Object, integer, mapping

_GEMINI = (":embedContent", ":batchEmbedContents")


class Embeddings(Dialect):
    name = "embeddings"
    since_format = 2

    def matches(self, method: str, path: str) -> bool:
        return method == "POST" and path.endswith(("/embeddings", "/api/embed", *_GEMINI))

    def accepts(self, body: Object) -> bool:
        return "input" in body or "requests" in body or "content" in body or {"model", "prompt"} <= body.keys()

    def _model_in(self, path: str) -> str:
        if path.endswith(_GEMINI):
            return path.rpartition("/")[2].rpartition(":")[0]
        return path.partition("/deployments/")[2].partition("/")[0]

    def messages(self, body: Object) -> Iterable[Message]:
        return ()

    def tools(self, body: Object) -> Iterable[str]:
        return ()

    def read_documents(self, documents: list[Object], draft: Draft) -> None:
        for document in documents:
            get = mapping(document.get("usage") or document.get("usageMetadata") or document).get
            tokens = get("prompt_tokens") or get("total_tokens") or get("promptTokenCount") or get("prompt_eval_count")
            draft.note(model=document.get("model"))
            draft.usage = Usage(integer(tokens))
