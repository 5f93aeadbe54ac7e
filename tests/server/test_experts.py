from prometheus_client.parser import text_string_to_metric_families

from tests.support import portable
from tests.support.clients import HTTP, served


def test_a_reply_the_status_and_the_metrics_agree_on_what_was_read(take_memory, reporter):
    take_memory()
    with served(portable.shared("4.5"), reporter, context=256, gpu_layers=0) as client:
        timings = client.completions.create(model="m", prompt=[1, 2, 3], max_tokens=20).timings
        url = str(client.base_url).removesuffix("v1/")
        (state,) = HTTP.get(f"{url}status").json()["models"]
        families = text_string_to_metric_families(HTTP.get(f"{url}metrics").text)
    metrics = {sample.name: sample.value for family in families for sample in family.samples}
    read, share = timings["expert_bytes_read"], timings["expert_miss_share"]
    assert 0 < read == state["expert_bytes_read"] == metrics["glmtool:expert_read_bytes_total"]
    assert 0 < share == state["expert_miss_share"] == metrics["glmtool:expert_miss_share"]
    assert metrics["glmtool:experts_missed_total"] < metrics["glmtool:experts_needed_total"]
    assert state["experts_on_disk"] > 0
