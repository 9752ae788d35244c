"""Prometheus's text format, written and read by its own client library."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ewabeam_jobs.connectors.addresses import import_client

PREFIX = "ewabeam_"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Series = tuple[dict[str, str], float]  # the labels and the value
Family = tuple[str, str, list[Series]]  # the name with no prefix, and its help


def client(module: str) -> Any:
    return import_client(f"prometheus_client.{module}", "metrics")


def as_text(families: Iterable[Family]) -> bytes:
    """A name that ends in _total is a counter's. A family with no series is left out."""
    core, metrics = client("core"), []
    for name, about, series in (family for family in families if family[2]):
        name, stem = PREFIX + name, PREFIX + name.removesuffix("_total")
        metrics.append(metric := core.Metric(stem, about, "gauge" if name == stem else "counter"))
        metric.samples = [core.Sample(name, labels, float(value)) for labels, value in series]
    return bytes(client("exposition").generate_latest(SimpleNamespace(collect=lambda: metrics)))


def counters_in(text: bytes) -> dict[str, float]:
    """Raises ValueError for what cannot be read."""
    lines = (line for line in text.split(b"\n") if line.startswith(f"{PREFIX}rows_".encode()))
    families = client("parser").text_string_to_metric_families(b"\n".join(lines).decode())
    return {one.name.removeprefix(PREFIX): one.value for some in families for one in some.samples}
