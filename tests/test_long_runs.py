"""Traces that pass --max-size, and jobs that allocate flat out."""

import json

from harness import MIB, gpuleak, svg_texts, trace_probed, trace_source

LONG = """
    import json, random, torch; random.seed(0)
    weight = torch.nn.Parameter(torch.ones(256, device="cuda"))
    optimizer, history, readings, epoch = torch.optim.SGD([weight]), [], [], []
    def work():
        return len([torch.empty(random.randrange(1, 9000), device="cuda") for _ in range(400)])
    for step in range(1500):
        work()
        history.append(torch.empty(2048, device="cuda"))
        if step == 700:
            torch.empty(64 << 20, device="cuda")
            old = torch.empty(777 * 128, device="cuda")
        epoch = [*epoch[: step % 520], torch.empty(1024, device="cuda")]
        optimizer.step()
        readings.append(torch.cuda.memory_allocated())
    print(json.dumps([readings, torch.cuda.max_memory_allocated()]))
"""


def test_a_thinned_trace_keeps_marks_peaks_origins_and_findings(tmp_path):
    traced = trace_source(tmp_path, LONG, flags=["--max-size", "1MiB"])
    traced.assert_sound()
    (file,), (readings, peak) = traced.folder.glob("*.gpuleak"), json.loads(traced.result.stdout)
    assert file.stat().st_size <= MIB and traced.process["thinned_events"] > traced.process["events"] / 2
    assert "were thinned out" in traced.result.stderr and not list(traced.folder.glob(".*"))
    assert [figures["live_bytes"] for figures in traced.marks("step")] == readings
    assert (
        sum(traced.stacks("--at", "peak").values())
        == peak
        == traced.process["devices"][0]["peak"]["live_bytes"]
    )
    assert {stack[0][2]: size for stack, size in traced.stacks().items()} == {
        2: 1024,
        8: 1500 * 8192,
        11: 777 * 512,
        12: 460 * 4096,
    }
    (finding,) = traced.faults
    assert (finding["site"]["line"], finding["holder"], finding["bytes"]) == (8, "history[*]", 1500 * 8192)
    assert abs(finding["bytes_per_iteration"] - 8192) < 200

    results = {
        step: gpuleak("flamegraph", file, "--at", f"step:{step}", "-o", tmp_path / f"{step}.svg")
        for step in (1, 500, 501, 1500)
    }
    refused = next(result.stderr for result in results.values() if result.returncode)
    nearest = refused.split("try ")[-1].strip()
    assert "thinned out" in refused and not results[1].returncode + results[1500].returncode
    assert sum(traced.stacks("--at", nearest).values()) == readings[int(nearest.split(":")[1]) - 1]
    assert "step:1500" in svg_texts(tmp_path / "1500.svg")[0]
    for command in (
        ["diff", file, file],
        ["report", file, "--format", "html"],
        ["export", file, "--format", "perfetto", "-o", tmp_path / "x"],
    ):
        gpuleak(*command, check=True)


def test_nothing_is_lost_with_eight_threads_flat_out(tmp_path):
    source = """
        import threading, torch
        layer = torch.nn.LSTMCell(8, 8).cuda()
        def churn():
            x = torch.ones(64, 8, device="cuda")
            for _ in range(150):
                # Many allocations in one call, made without the GIL.
                torch._foreach_add([x] * 500, 1)
                layer(x)[0].sum().backward()
        threads = [threading.Thread(target=churn) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(torch.cuda.memory_stats()["allocation.all.allocated"])
    """
    traced = trace_source(tmp_path, source)
    traced.assert_sound()
    assert traced.process["devices"][0]["allocations"] == int(traced.result.stdout) > 600_000


def test_millions_of_turns_give_few_marks_with_their_true_numbers(tmp_path, probe):
    traced = trace_probed(tmp_path, probe, "probe.library.churn(3_000_001)")
    numbers = [mark["index"] for mark in traced.process["marks"] if mark["kind"] == "loop"]
    assert numbers[:20_000] == list(range(1, 20_001)) and numbers[-1] == 3_000_001 and len(numbers) < 100_000
    refusal = gpuleak("flamegraph", traced.folder, "--at", "loop:20001", "-o", tmp_path / "x.svg").stderr
    assert "loop:1 to loop:3000001" in refusal and len(refusal) < 300
