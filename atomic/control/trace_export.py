"""Sends spans to the collector that the environment names, for a program that has no tracer provider of its own."""

import functools
import os

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from atomic.values.errors import InvalidConfig

_EXPORT_SECONDS = 2
"""A command sends its last spans as it exits, so a collector that is down must not hold it up for long."""


def _variable(name: str) -> str | None:
    """Return an option of the exporter. The one for traces comes before the one for all signals."""
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


@functools.cache
def exporting_provider() -> TracerProvider:
    """Return the process's provider, which sends spans from a thread, and the last of them when the process exits.

    It is not made the global one, which stays the program's to set. Raises `InvalidConfig` if gRPC is asked for.
    """
    if _variable("PROTOCOL") == "grpc":
        raise InvalidConfig(
            "Atomic sends OTLP over HTTP, and not gRPC. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf, and "
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT to the collector's /v1/traces, which is usually on port 4318."
        )
    resource = Resource.create({SERVICE_NAME: "atomic"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    exporter = OTLPSpanExporter(timeout=None if _variable("TIMEOUT") else _EXPORT_SECONDS)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def inherited_context() -> Context:
    """Return the span that `TRACEPARENT` names, such as a CI job's. It is empty if that is unset or malformed."""
    carrier = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    return TraceContextTextMapPropagator().extract(carrier)
