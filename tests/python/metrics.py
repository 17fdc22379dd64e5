"""Reads a running loop's /metrics with Prometheus's own parser."""

import json
import os
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

[entry] = Path(os.environ["STREHL_RUNTIME_DIR"]).glob("loop-*.json")
loop, opener = json.loads(entry.read_text()), build_opener(ProxyHandler({}))


def get(route, token=loop["token"]):
    headers = {"Authorization": f"Bearer {token}"}
    with opener.open(Request(loop["url"] + route, headers=headers)) as answer:
        return answer.read().decode()


try:
    get("/metrics", "wrong")
    raise AssertionError("the metrics need no token")
except HTTPError as refusal:
    assert refusal.code == 401

before = json.loads(get("/v1/status"))
families = list(text_string_to_metric_families(get("/metrics")))
after = json.loads(get("/v1/status"))
assert all(each.name.startswith("strehl_") and each.documentation for each in families)
assert all(each.type in ("gauge", "counter", "histogram") for each in families)
values = {
    (sample.name, *sample.labels.values()): sample.value
    for each in families
    for sample in each.samples
}
on_time = values["strehl_frames_total", "on_time"]
assert before["counts"]["on_time"] <= on_time <= after["counts"]["on_time"]
assert (values["strehl_state", "closed"], values["strehl_state", "open"]) == (1, 0)
assert values[("strehl_gain",)] == before["gain"]
assert 0.06 < values[("strehl_r0_meters",)] < 0.24
buckets = sorted(
    (float(key[1]), count) for key, count in values.items() if key[0].endswith("bucket")
)
counts = [count for _, count in buckets]
assert (
    counts == sorted(counts) and counts[-1] == values[("strehl_latency_seconds_count",)]
)
median_s = next(edge for edge, count in buckets if count >= counts[-1] / 2)
assert 0.5 < median_s / (after["latency_us"]["p50"] / 1e6) < 4

manual = (Path(__file__).parents[2] / "docs/control.md").read_text()
assert all(each.name.removeprefix("strehl_") in manual for each in families)
