"""A real llama.cpp server with a tiny model. Import the `llama_server` fixture to use it."""

import socket
import subprocess
import time
from pathlib import Path

import attrs
import httpx2
import pytest

from tests.models.support import write_models

CONTEXT_WINDOW = 8192


@attrs.frozen
class LlamaServer:
    url: str

    def write_models_json(self, api="openai-completions", max_tokens=48):
        """Returns the model's name. The model rambles, so its answers are kept short."""
        model = {"id": "smol", "contextWindow": CONTEXT_WINDOW, "maxTokens": max_tokens}
        write_models(llama={"baseUrl": f"{self.url}/v1", "api": api, "models": [model]})
        return "llama/smol"


@pytest.fixture(scope="session")
def llama_server(counterpart, tmp_path_factory):
    program, model = counterpart("llama/env/bin/llama-server"), counterpart("llama/model.gguf")
    folder = tmp_path_factory.mktemp("llama")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    template = Path(__file__).with_name("llama.jinja")
    options = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT_WINDOW} --parallel 1 --threads 1 --temp 0"
    command = [program, "--model", model, "--jinja", "--chat-template-file", template, "--offline", *options.split()]
    url, log = f"http://127.0.0.1:{port}", folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env={"HOME": str(folder)}, stdout=output, stderr=output) as process,
    ):
        try:
            while not _ready(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield LlamaServer(url)
        finally:
            process.kill()


def _ready(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False
