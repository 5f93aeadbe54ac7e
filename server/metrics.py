"""The server's metrics, for Prometheus."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..system.resources import resident_memory
from .apis.dialect import Json
from .catalogue import OfferedModel
from .service import Service
from .status import model_state

# Each is a metric's name, with the field of a model's totals or state that it shows, and its help.
_COUNTERS = {
    "llamacpp:prompt_tokens_total": ("read", "Prompt tokens that were computed."),
    "llamacpp:prompt_tokens_cached_total": ("cached", "Prompt tokens that the cache held."),
    "llamacpp:prompt_seconds_total": ("reading_seconds", "Time spent on prompts."),
    "llamacpp:tokens_predicted_total": ("written", "Tokens of replies."),
    "llamacpp:tokens_predicted_seconds_total": ("writing_seconds", "Time spent on replies."),
    "llamacpp:spec_decode_num_accepted_tokens_total": ("drafted", "Reply tokens from drafts."),
    "glmtool:experts_needed_total": ("experts_needed", "Experts that batches needed."),
    "glmtool:experts_missed_total": ("experts_missed", "Those that were read from the disk."),
    "glmtool:expert_read_bytes_total": ("expert_bytes_read", "The bytes of those reads."),
    "glmtool:loops_steered_total": ("loops_steered", "Loops that a reply was steered away from."),
    "glmtool:loops_went_back_total": ("loops_went_back", "Loops that were sampled again."),
    "glmtool:loops_closed_total": ("loops_closed", "Thoughts that were closed for looping."),
    "glmtool:loops_stopped_total": ("loops_stopped", "Replies that were stopped for looping."),
}
_GAUGES = {
    "llamacpp:prompt_tokens_seconds": ("read_rate", "Prompt tokens a second, on average."),
    "llamacpp:predicted_tokens_seconds": ("write_rate", "Reply tokens a second, on average."),
    "llamacpp:requests_processing": ("running", "Replies in progress."),
    "llamacpp:requests_deferred": ("waiting", "Requests that wait for a place or for a load."),
    "glmtool:model_loaded": ("is_loaded", "1 if the model is in memory."),
    "glmtool:model_memory_bytes": ("memory", "What its weights and its cache take."),
    "glmtool:expert_miss_share": ("expert_miss_share", "The share of experts that were missed."),
    "glmtool:experts_on_disk_bytes": ("experts_on_disk", "Experts that are not in memory."),
}


class Metrics(Collector):
    """Prometheus's view of a server. Each sample is labelled with its model."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        values = {model.name: self._values(model) for model in self._service.catalogue.models}
        for kind, metrics in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (field, help) in metrics.items():
                family = kind(name, help, labels=["model"])
                for model, own in values.items():
                    family.add_metric([model], own.get(field, 0))
                yield family
        yield GaugeMetricFamily("process_resident_memory_bytes", "In bytes.", resident_memory())

    def _values(self, model: OfferedModel) -> Json:
        totals = self._service.activity.totals(model.name)
        state = model_state(self._service, model)
        return {
            **totals,
            **state,
            **({"running": 0, "waiting": 0} if state["shares_with"] else {}),  # counted there
            "is_loaded": state["state"] in ("loaded", "removed"),
            "read_rate": totals["read"] / (totals["reading_seconds"] or 1),
            "write_rate": totals["written"] / (totals["writing_seconds"] or 1),
        }
