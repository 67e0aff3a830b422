"""tilec.tune on a Dask cluster of this machine's own processes. `./dev test --long` runs it."""

import shutil
from pathlib import Path

from distributed import Client, LocalCluster

import tilec
from tests.end_to_end.tuning import CANDIDATES, configs, stored


def test_a_cluster_tunes_and_its_results_merge(tmp_path: Path) -> None:
    source = shutil.copy(CANDIDATES, tmp_path)
    calls = [{"x": f"randn:fp32:{n}"} for n in (10, 100, 1000)]
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0", local_directory=tmp_path,
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        assert cluster.scheduler_address.startswith("tcp://127.0.0.1:")
        reports = tilec.tune(
            source,
            "accumulate",
            calls,
            executor=client.get_executor(),
            shards=3,
            device="cpu",
            options=["--knobs=none"],
        )
    assert [config["BLOCK"] for report in reports for config in configs(report)] == [16, 32, 64] * 3
    winners = stored(tmp_path / "candidates.tuned.json")
    assert [winner["key"]["n"] for winner in winners] == [10, 100, 1000]
    assert all(winner in [report["results"][0]["winner"] for report in reports] for winner in winners)
