"""A `models.json` that was written for pi loads, and Atomic says which parts have no effect."""

import pytest

from atomic.values.errors import InvalidConfig
from tests.models.support import catalog, write_models

URL = "http://127.0.0.1:1/v1"


def test_what_only_pi_understands_is_left_out_with_a_warning():
    models = [
        {"id": "chat", "type": "chat", "api": "openai-completions", "samplingParams": {"top_k": 4}},
        {"id": "tiered", "cost": {"input": 1, "output": 2, "tiers": []}},
        {"id": "paint", "type": "image"},
        {"id": "elsewhere", "baseUrl": "http://127.0.0.1:2/v1"},
    ]
    write_models(
        lab={"name": "Lab", "baseUrl": URL, "api": "openai-completions", "compat": {"x": 1}, "models": models},
        gemini={"baseUrl": URL, "api": "google-generative-ai"},
    )
    warnings = []
    providers = catalog(warn=warnings.append).providers()

    assert [model.id for model in providers["lab"].models] == ["chat", "tiered"]
    assert "gemini" not in providers
    about = ["compat", "samplingParams", "tiers", "only chat models", "its own baseUrl", "google-generative-ai"]
    assert all(words in warning for words, warning in zip(about, warnings, strict=True))


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ({"apiKye": "dummy"}, "Did you mean 'apiKey'"),
        ({"models": [{"id": "m", "compat": {"openRouterRouting": {"only": ["a"]}}}]}, "limits who gets your prompts"),
    ],
)
def test_a_misspelt_field_or_a_limit_that_cannot_be_kept_is_still_refused(entry, error):
    write_models(lab={"baseUrl": URL, **entry})
    with pytest.raises(InvalidConfig, match=error):
        catalog().providers()
