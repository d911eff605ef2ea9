"""How each real agent is pointed at the scripted model, with nothing from this machine."""

import json
from pathlib import Path


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(url, home):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "ENABLE_TOOL_SEARCH": "false",
    }


def copilot(url, home):
    return {
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_PROVIDER_API_KEY": "dummy",
        "COPILOT_MODEL": "mock",
    }


def opencode(url, home):
    model = {"limit": {"context": 100_000, "output": 4096}, "cost": {"input": 1, "output": 4}}
    options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": model}}
    config = {"model": "mock/m", "small_model": "mock/m", "enabled_providers": ["mock"], "provider": {"mock": provider}}
    _write(home / ".config/opencode/opencode.json", json.dumps(config))
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"}


def codex(url, home):
    _write(
        home / ".codex/config.toml",
        f"""model = "mock"
model_provider = "mock"
approval_policy = "on-request"
sandbox_mode = "workspace-write"
[analytics]
enabled = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MOCK_KEY"
""",
    )
    return {"MOCK_KEY": "dummy"}


def gemini(url, home):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": "gemini-2.5-flash"},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}


def environment(agent, installed, url, home):
    """The whole environment. The installed programs come first on its PATH."""
    native = next(installed.glob("node_modules/opencode-*64/bin/opencode")).parent
    folders = [native, installed / "node_modules/.bin", installed / "node/bin", "/usr/bin", "/bin"]
    basics = {"HOME": str(home), "PATH": ":".join(map(str, folders)), "LANG": "C.UTF-8"}
    return basics | globals()[agent](url, Path(home))
