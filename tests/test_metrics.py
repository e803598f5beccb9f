"""--metrics and --metrics-port."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from attaching import attached, job, needs_privilege, started, tell
from harness import (
    EXAMPLES,
    JOBS,
    MIB,
    PYTHON,
    ROOT,
    WITH_JOBS,
    device,
    gpuleak,
    report_of,
    require_installed,
    run,
    script,
    wait_until,
)
from watching import fetch, samples, total, tracing

TRAINS = JOBS / "on_request.py"
PROMETHEUS = ROOT / "target/prometheus"
WEIGHT_BYTES = 4 * (2 * 256 * 512 + 512 + 256)


def once(read, is_ready):
    """The first text that is ready."""
    return wait_until(lambda: is_ready(text := read()) and text, read)


def test_the_file_and_the_port_have_pytorchs_figures_whatever_other_scrapers_do(tmp_path):
    file = tmp_path / "textfile/gpuleak.prom"
    flags = ["--metrics", file, "--metrics-port", "0"]
    with tracing(tmp_path, PYTHON, TRAINS, flags=flags) as running, ExitStack() as stalled:
        url = running.metrics_url()
        address = urllib.parse.urlsplit(url)
        assert address.hostname == "127.0.0.1"
        for _ in range(100):
            stalled.enter_context(socket.create_connection((address.hostname, address.port))).send(b"GET /me")
        running.process.stdout.readline()
        live = int(tell(running.process, 10))
        for read in (file.read_text, lambda: fetch(url)):
            text = once(read, lambda text: total(text, "live_bytes") == live)
            assert total(text, "live_bytes", role="weights") == WEIGHT_BYTES
            assert total(text, "live_bytes", role="optimizer_state") == 2 * WEIGHT_BYTES
            assert total(text, "reserved_bytes") == live + total(text, "cached_bytes")
            (labels,) = (sample.labels for sample in samples(text, "cached_bytes"))
            assert labels["rank"] == "0" and labels["UUID"].startswith("GPU-")
        # A file that is open is never written to.
        with file.open() as opened:
            wait_until(lambda: file.stat().st_ino != os.fstat(opened.fileno()).st_ino)
            assert total(opened.read(), "live_bytes") == live
        running.end()
    text = file.read_text()
    assert (total(text, "running"), total(text, "live_bytes")) == (0, 0)
    assert total(text, "finding_bytes", holder="history[*]", severity="leak") == 130 * MIB
    assert os.listdir(file.parent) == [file.name]


def test_the_jobs_text_stays_a_label(tmp_path):
    source = """
        import torch
        kept = {'a"} 1\\ngpuleak_forged{b="\\\\': []}
        for _ in range(40):
            next(iter(kept.values())).append(torch.ones(1 << 18, device="cuda"))
    """
    path = script(tmp_path, source, name='x"} 2\ngpuleak_forged \\.py')
    file = tmp_path / "gpuleak.prom"
    with tracing(tmp_path, PYTHON, path, flags=["--metrics", file]) as running:
        running.end()
    (finding,) = samples(file.read_text(), "finding_bytes")
    assert finding.value == 40 * MIB and not samples(file.read_text(), "forged")
    assert 'x"} 2' in finding.labels["site"] and finding.labels["holder"].startswith("kept[")


def test_a_file_or_port_that_cannot_be_had_is_refused_before_the_job_starts(tmp_path):
    (tmp_path / "train.py").write_text("import torch")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, value, cause in [
            ("--metrics-port", taken.getsockname()[1], "in use"),
            ("--metrics-port", 70_000, "up to 65535"),
            ("--metrics", "train.py", "not a file of gpuleak's metrics"),
            ("--metrics", ".", "is a folder"),
            ("--metrics", "train.py/gpuleak.prom", "cannot make the folder"),
        ]:
            result = gpuleak("trace", flag, value, "--", "touch", "started", cwd=tmp_path)
            assert result.returncode == 2 and cause in result.stderr, result.stderr
    assert os.listdir(tmp_path) == ["train.py"] and (tmp_path / "train.py").read_text() == "import torch"


@pytest.mark.full
def test_each_rank_has_its_own_gpus_uuid(tmp_path):
    source = """
        import os, torch
        torch.distributed.init_process_group("gloo")
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        kept = torch.ones((rank + 1) << 20, device="cuda")
        with open(f"uuid-{rank}", "w") as file:
            file.write(f"GPU-{torch.cuda.get_device_properties(rank).uuid}")
    """
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*torchrun, script(tmp_path, source)]
    with tracing(
        tmp_path, *command, flags=["--metrics", "m.prom"], before=device(2, simulated=True)
    ) as running:
        running.end()
    text = (tmp_path / "m.prom").read_text()
    for rank in (0, 1):
        uuid = (tmp_path / f"uuid-{rank}").read_text()
        assert total(text, "peak_live_bytes", rank=str(rank), UUID=uuid) == (rank + 1) * 4 * MIB


@pytest.mark.full
@needs_privilege
def test_an_attached_job_has_metrics_and_its_leak_is_told(tmp_path):
    file = tmp_path / "gpuleak.prom"
    with (
        job(tmp_path, PYTHON, TRAINS) as process,
        attached(tmp_path, process.pid, "--metrics", file, before=device()) as tracer,
    ):
        live = int(tell(process, 100))
        text = once(file.read_text, lambda text: total(text, "findings", severity="leak"))
        assert total(text, "live_bytes") == live and total(text, "growth_bytes_per_second") > 0
        assert samples(text, "cached_bytes")[0].labels["UUID"].startswith("GPU-")
        # What it took from the driver before is unknown.
        assert total(text, "other_bytes") is None
        assert "found after" in tracer.interrupt().result.stderr
    assert total(file.read_text(), "live_bytes") is None


def test_a_pool_that_sleeps_does_not_break_the_sum(tmp_path):
    source = """
        import ctypes, sys, torch, driver
        allocator = torch.cuda.memory.CUDAPluggableAllocator(sys.argv[1], "pool_allocate", "pool_free")
        pool = torch.cuda.MemPool(allocator.allocator())
        with torch.cuda.use_mem_pool(pool):
            weights = [torch.empty(size << 20, dtype=torch.uint8, device="cuda") for size in (64, 32, 32)]
        elsewhere = torch.empty(20 << 20, dtype=torch.uint8, device="cuda")
        driver.allocate(200 << 20)
        for line in sys.stdin:
            getattr(ctypes.CDLL(sys.argv[1]), line.strip())()
            free, whole = torch.cuda.mem_get_info()
            print(torch.cuda.memory_allocated(), whole - free, flush=True)
    """
    library = tmp_path / "libpool.so"
    flags = ["-shared", "-fPIC", f"-I{ROOT}/gpusim/include"]
    run("gcc", *flags, ROOT / "tests/native/sleeping_pool.c", "-o", library, check=True)
    command = [PYTHON, script(tmp_path, source), library]
    options = {"flags": ["--metrics-port", "0"], "before": device(simulated=True), "env": WITH_JOBS}
    with tracing(tmp_path, *command, **options) as running:
        for call, unmapped in [("pool_sleep", 128 * MIB), ("pool_wake_up", 0)] * 2 + [
            ("pool_sleep", 128 * MIB)
        ]:
            live, used = map(int, tell(running.process, call).split())
            text = once(
                lambda: fetch(running.metrics_url()),
                lambda text, used=used: total(text, "used_bytes") == used,
            )
            parts = [total(text, f"{name}_bytes") for name in ("live", "cached", "unmapped", "other")]
            assert parts == [live, 0, unmapped, 200 * MIB] and used == live - unmapped + 200 * MIB
        running.end()
    report = report_of(running.folder)
    assert report["processes"][0]["devices"][0]["memory"]["other_driver_bytes"] == 200 * MIB
    assert "native-leak" not in [finding["kind"] for finding in report["findings"]]
    assert "sleep mode" in running.said()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.full
@pytest.mark.alone
def test_prometheus_scrapes_a_server_that_leaks_in_one_endpoint(tmp_path):
    require_installed((PROMETHEUS / "prometheus").exists(), "Prometheus")
    seconds, bytes_per_request = 30, 128 * 512 * 4
    exporter_at, prometheus_at = (f"127.0.0.1:{free_port()}" for _ in range(2))
    flags = ["--metrics-port", "0", "--metrics", "textfile/gpuleak.prom"]

    def query(expression):
        with suppress(OSError):
            answer = fetch(
                f"http://{prometheus_at}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            )
            return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"]]

    def client(server, end):
        searches = 0
        while time.monotonic() < end:
            for endpoint in ("classify", "classify", "search"):
                fetch(f"{server}/{endpoint}")
            searches += 1
            time.sleep(0.1)
        return searches

    with tracing(tmp_path, PYTHON, EXAMPLES / "serve.py", flags=flags) as running, ExitStack() as services:
        targets = {"port": urllib.parse.urlsplit(running.metrics_url()).netloc, "file": exporter_at}
        jobs = [{"job_name": name, "static_configs": [{"targets": [at]}]} for name, at in targets.items()]
        (tmp_path / "prometheus.yml").write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
        )
        exporter = [
            "--collector.disable-defaults",
            "--collector.textfile",
            "--collector.textfile.directory=textfile",
        ]
        for name, options, address in [
            ("prometheus-node-exporter", exporter, exporter_at),
            ("prometheus", ["--config.file=prometheus.yml", "--storage.tsdb.path=data"], prometheus_at),
        ]:
            words = [PROMETHEUS / name, *options, f"--web.listen-address={address}"]
            services.enter_context(started(*words, cwd=tmp_path, stderr=subprocess.DEVNULL))
        server = running.process.stdout.readline().strip()
        wait_until(lambda: query("gpuleak_running") == [1, 1])
        with ThreadPoolExecutor(8) as clients:
            requests = sum(clients.map(client, [server] * 8, [time.monotonic() + seconds] * 8))
        growth = query("gpuleak_growth_bytes_per_second")
        assert growth == [pytest.approx(requests * bytes_per_request / seconds, rel=0.1)] * 2
        assert len(query("gpuleak_seconds_until_full > 0")) == 2
        leaked = 'gpuleak_finding_bytes{severity="leak", holder="recent_queries[*]"}'
        wait_until(lambda: query(leaked) == [requests * bytes_per_request] * 2)
        run(PROMETHEUS / "promtool", "check", "metrics", input=fetch(running.metrics_url()), check=True)
        (finding,) = json.loads((running.folder / "report.json").read_text())["findings"]
    print(requests, growth, finding["bytes_per_iteration"], finding["bytes_per_hour"])
    assert finding["bytes_per_iteration"] == pytest.approx(bytes_per_request, rel=0.1)
    assert finding["bytes_per_hour"] == pytest.approx(requests * bytes_per_request / seconds * 3600, rel=0.1)


@pytest.mark.full
def test_wandb_records_the_metrics_with_the_setting_in_the_manual(tmp_path):
    require_installed((ROOT / "target/trackers/installed").exists(), "wandb")
    source = """
        import time, torch, wandb
        kept = torch.ones(3 << 20, device="cuda")
        endpoints = {"gpuleak": input()}
        settings = wandb.Settings(x_stats_open_metrics_endpoints=endpoints, x_stats_sampling_interval=0.5)
        with wandb.init(mode="offline", settings=settings):
            time.sleep(10)
    """
    env = {"PYTHONPATH": str(ROOT / "target/trackers"), "WANDB_ERROR_REPORTING": "false"}
    flags = ["--metrics-port", "0"]
    with tracing(tmp_path, PYTHON, script(tmp_path, source), flags=flags, env=env) as running:
        print(running.metrics_url(), file=running.process.stdin, flush=True)
        running.end()
    (log,) = tmp_path.glob("wandb/latest-run/*.wandb")
    assert re.search(
        rb"openmetrics\.gpuleak\.gpuleak_live_bytes\.\d.{1,4}1\.2582912e\+07", log.read_bytes(), re.S
    )
