"""Metrics for Prometheus. Those of jobs come from the store, so every API process gives the same."""

from collections.abc import Iterator

import numpy as np
from flask import Response, current_app
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily

from posterity_service.web import Blueprint, service
from posterity_worker.store.census import take_census

blueprint = Blueprint("metrics", __name__, description="For monitoring.")

_QUANTILES = (0.5, 0.95)


class StoreMetrics:
    def collect(self) -> Iterator[GaugeMetricFamily]:
        store = service().store
        census = take_census(store.database)
        yield _by("status", "posterity_jobs", "Stored jobs.", census.jobs)
        yield _by("status", "posterity_webhooks", "Those of stored jobs.", census.deliveries)
        yield GaugeMetricFamily(
            "posterity_oldest_queued_seconds", "The longest wait so far.", census.oldest_queued_seconds
        )
        yield GaugeMetricFamily("posterity_workers", "Ready to run jobs.", store.pools.ready_workers())
        for stage, seconds in zip(("wait", "run"), np.transpose(census.recent), strict=False):
            quantiles = dict(zip(map(str, _QUANTILES), np.quantile(seconds, _QUANTILES), strict=True))
            yield _by("quantile", f"posterity_job_{stage}_seconds", "Of the newest 1,000 that have ended.", quantiles)


def _by(label: str, name: str, purpose: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, purpose, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@blueprint.get("/metrics")
@blueprint.doc(
    operationId="readMetrics",
    responses={200: {"description": "OK", "content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def metrics() -> Response:
    """Metrics in Prometheus's text format"""
    return Response(generate_latest(current_app.extensions["metrics"]), content_type=CONTENT_TYPE_LATEST)
