"""Azure OpenAI, which speaks OpenAI's two formats at its own URLs, and takes a key in its own header."""

from urllib.parse import quote

from atomic.models.formats.base import WireFormat
from atomic.models.formats.openai import OpenAICompletions, OpenAIResponses


class AzureCompletions(OpenAICompletions):
    """Chat Completions for Azure. A model's id is the name of its deployment."""

    @property
    def base_url(self) -> str:
        root = _api_root(self, super().base_url)
        if root.endswith("/openai"):
            return f"{root}/deployments/{quote(self.spec.id, safe='')}"
        return root

    def key_headers(self, key: str) -> dict[str, str]:
        return {"api-key": key}


class AzureResponses(OpenAIResponses):
    """Responses for Azure. A model's id is the name of its deployment."""

    @property
    def base_url(self) -> str:
        return _api_root(self, super().base_url.partition("/deployments/")[0])

    def key_headers(self, key: str) -> dict[str, str]:
        return {"api-key": key}


def _api_root(wire: WireFormat, given: str) -> str:
    """Return the API's root, given it or the resource's endpoint. Without an `api-version`, the API is `v1`."""
    if given.endswith("/v1") or "/deployments/" in given:
        return given
    root = given.removesuffix("/openai") + "/openai"
    return root if "api-version=" in wire.provider.base_url else f"{root}/v1"
