"""The errors of vendors that need no dialect of their own."""

from atomic.models.formats.base import ErrorPatterns

ERRORS = {
    "Copilot": ErrorPatterns(overflow=r"token count of \d+ exceeds the limit"),
    "Kimi": ErrorPatterns(overflow=r"exceeded model token limit", no_credit=r"exceeded_current_quota"),
    "LiteLLM": ErrorPatterns(no_credit=r"budget has been exceeded|budget_exceeded"),
    "Poolside": ErrorPatterns(overflow=r"maximum allowed input length"),
    "Qwen": ErrorPatterns(overflow=r"range of input length should be"),
    "z.ai": ErrorPatterns(overflow=r"prompt too long|prompt exceeds max length", no_credit=r'"code":"?1308\b'),
}
