"""Tells whether anyone wants traces, without the cost of importing OpenTelemetry."""

import os
import sys


def names_a_collector() -> bool:
    """Return whether OpenTelemetry's standard variables ask for traces to be sent over OTLP."""
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    exporters = (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(has_endpoint) and "otlp" in exporters and not is_disabled


def may_want_traces() -> bool:
    """Return whether the program uses OpenTelemetry itself, or the environment names a collector."""
    return "opentelemetry.trace" in sys.modules or names_a_collector()
