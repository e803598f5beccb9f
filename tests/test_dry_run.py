"""gpuleak dry-run: its answer, its flags and its refusals."""

import json
import re
import shutil

import pytest
from harness import (
    EXAMPLES,
    MIB,
    PYTHON,
    device,
    dry_run,
    dry_run_source,
    gpuleak,
    line_of,
    run,
    script,
    svg_texts,
    what_if,
)

TRAINING = """
    import sys, torch
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    kept = []
    for step in range(int(sys.argv[2])):
        output = model(torch.ones(int(sys.argv[1]), 64, 1024, device="cuda"))
        loss = output.sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        kept += [output.detach()] if "keep" in sys.argv else []
        print("step", step, loss.item())
    print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), *torch.cuda.mem_get_info())
"""


@pytest.fixture(scope="module")
def fitting(tmp_path_factory):
    return dry_run_source(tmp_path_factory.mktemp("fitting"), TRAINING, 16, 4, flags=["--gpu", "Tesla T4"])


def test_a_job_that_fits_has_the_room_that_pytorch_sees(fitting):
    live, reserved, free, total = map(int, fitting.result.stdout.splitlines()[-1].split())
    found = json.loads((fitting.folder / "report.json").read_text())["dry_run"]
    assert found == fitting.dry_run
    assert (found["gpu"], found["fits"], found["caveats"], found["largest_fitting"]) == ("t4", True, [], None)
    assert (found["peak_live_bytes"], found["peak_reserved_bytes"]) == (live, reserved)
    assert (found["room_bytes"], found["memory_bytes"]) == (free, total)
    assert total - free - reserved == found["context_bytes"] > 0
    assert fitting.report["outcome"] == "clean"
    assert "others are not stopped" in fitting.result.stderr
    assert what_if(fitting.folder)["unavailable_bytes"] == found["context_bytes"]


def test_no_view_passes_for_a_measurement(fitting):
    for name in ("report.txt", "report.md", "report.html"):
        text = (fitting.folder / name).read_text().replace("`", "")
        assert "Dry run on a simulated t4 with 14.56 GiB: the job fits" in text
    assert (fitting.folder / "report.txt").read_text().startswith("Dry run")
    assert "simulated" in svg_texts(fitting.folder / "peak.svg")[0]
    assert "simulated" in (fitting.folder / "timeline.svg").read_text()
    for command in (["what-if", fitting.folder], ["diff", fitting.folder, fitting.folder]):
        assert "not a measurement" in " ".join(gpuleak(*command).stdout.split())
    for kind in ("folded", "perfetto", "torch-snapshot"):
        output = fitting.folder.parent / f"exported.{kind}"
        gpuleak("export", fitting.folder, "--format", kind, "-o", output, check=True)
        assert b"simulated" in output.read_bytes()


def test_a_job_that_runs_out_of_memory_does_not_fit(tmp_path):
    traced = dry_run_source(tmp_path, TRAINING, 512, 4, flags=["--memory", "256MiB"], status=1)
    assert (traced.dry_run["fits"], traced.dry_run["room_bytes"]) == (False, None)
    assert (traced.dry_run["context_bytes"], traced.report["outcome"]) == (0, "out-of-memory")


@pytest.mark.parametrize("end", ["raise SystemExit(5)", "os.kill(os.getpid(), 9)"])
def test_a_failure_that_the_shell_hides_is_no_fit_and_keeps_no_budget(tmp_path, end):
    job = script(tmp_path, f"import os, torch; x = torch.ones(9, device='cuda'); {end}")
    traced = dry_run(tmp_path, "sh", "-c", f"{PYTHON} {job} | cat")
    assert traced.dry_run["fits"] is None
    assert "failed or did not finish" in traced.dry_run["headline"]
    assert gpuleak("report", traced.folder, "--max-peak", "1GiB").returncode == 2


def test_steps_ends_a_job_that_replaces_pythonpath_and_judges_what_it_saw(tmp_path):
    job = script(tmp_path, TRAINING)
    command = f"PYTHONPATH=. exec {PYTHON} {job} 64 1000000000 keep"
    traced = dry_run(tmp_path, "sh", "-c", command, flags=["--steps", 6, "--fail-on", "leak"], status=3)
    assert len(traced.marks("step")) == len(re.findall("^step", traced.result.stdout, re.MULTILINE)) == 6
    (found,) = traced.faults
    assert (found["holder"], found["bytes_per_iteration"]) == ("kept[*]", 16 * MIB)
    assert (traced.dry_run["fits"], traced.dry_run["steps"]) == (True, 6)
    assert [
        word in text for word, text in zip(["leaks", "--steps"], traced.dry_run["caveats"], strict=True)
    ] == [True] * 2


def test_steps_ends_a_loop_that_has_no_optimizer(tmp_path):
    source = """
        import time, torch
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(12))).cuda()
        while True:
            model(torch.ones(2048, 512, device="cuda")).sum().backward()
            print("round", flush=True)
            time.sleep(0.01)
    """
    traced = dry_run_source(tmp_path, source, flags=["--steps", 5])
    assert traced.result.stdout.count("round") >= 5
    assert (traced.dry_run["fits"], traced.report["outcome"]) == (True, "clean")
    assert "no optimizer had stepped" in traced.dry_run["caveats"][0]


@pytest.mark.full
def test_search_gives_a_value_that_passes_and_the_next_one_fails(tmp_path):
    job = script(tmp_path, TRAINING)
    traced = dry_run(tmp_path, PYTHON, job, "{}", 3, flags=["--memory", "300MiB", "--search", "1..4096"])
    largest = json.loads((traced.folder / "report.json").read_text())["dry_run"]["largest_fitting"]
    assert traced.process["command"][-2] == str(largest)
    assert len(re.findall(r"^gpuleak: \d+ (fits|runs out)", traced.result.stderr, re.MULTILINE)) <= 9
    assert not list(traced.folder.glob(".trial*"))
    statuses = [
        run(*device(memory_mib=300, simulated=True), PYTHON, job, size, 3).returncode
        for size in (largest, largest + 1)
    ]
    assert statuses == [0, 1]


@pytest.mark.full
def test_search_says_when_nothing_fits_or_the_job_fails(tmp_path):
    job = script(tmp_path, TRAINING)
    flags = ["--memory", "40MiB", "--search", "2..9"]
    traced = dry_run(tmp_path, PYTHON, job, "{}", 3, flags=flags, status=1)
    assert (traced.dry_run["fits"], traced.dry_run["largest_fitting"]) == (False, None)
    failed = dry_run(tmp_path, PYTHON, job, "x{}", 3, flags=flags, status=2)
    assert "ValueError" in failed.result.stderr and "not for lack of memory" in failed.result.stderr
    assert not failed.folder.exists()


def test_what_it_cannot_know_is_named_with_its_line(tmp_path):
    source = """
        import torch
        scores = torch.nn.Conv2d(3, 4, 3).cuda()(torch.ones(8, 3, 64, 64, device="cuda")).flatten(1)
        print(scores.sum().item())
        labels = torch.tensor([1, -100, 2]).cuda()
        assert len(labels[labels != -100]) == 2 and labels.max().item() == 2
        boxes = scores[scores > 0.5]
        experts = torch.bincount(scores[:, :4].argmax(-1), minlength=4).tolist()
        loss = scores.mean().item()
        if loss < 0.1:
            print("early")
        try:
            torch.empty(1 << 40, device="cuda")
        except torch.OutOfMemoryError:
            for _ in range(9):
                (scores * 2).sum()
    """
    traced = dry_run_source(tmp_path, source)
    wanted = {
        "skipped": "1 << 40",
        "nonzero": "boxes",
        "experts": "experts",
        "early": "loss =",
        "cuDNN": "Conv2d",
    }
    assert traced.dry_run["fits"] and traced.dry_run["headline"].endswith("unless")
    for caveat, (word, text) in zip(traced.dry_run["caveats"], wanted.items(), strict=True):
        assert word in caveat
        assert re.findall(r"job\.py:(\d+)", caveat) == [str(line_of(tmp_path / "job.py", text))]


def test_an_unsimulated_call_is_named_with_the_users_line(tmp_path):
    source = """
        import ctypes, torch
        x = torch.ones(9, device="cuda")
        ctypes.CDLL("libcusparse.so.12").cusparseSpMM()
    """
    traced = dry_run_source(tmp_path, source, status=70)
    assert (traced.dry_run["fits"], traced.dry_run["unsimulated_call"]) == (None, "cusparseSpMM")
    assert "calls cusparseSpMM at job.py:3" in traced.result.stderr
    assert "gpusim:" not in traced.result.stderr


def test_a_card_has_its_own_kernels_and_workspaces(tmp_path):
    source = """
        import torch
        x = torch.ones(8, 8, device="cuda")
        x @ x
        cuda = torch.cuda
        print(cuda.get_device_capability(), cuda.memory_allocated() >> 20, cuda.device_count())
    """
    before = ["env", "-u", "CUBLAS_WORKSPACE_CONFIG", "CUDA_VISIBLE_DEVICES="]
    traced = dry_run_source(tmp_path, source, flags=["--gpu", "H100", "--devices", 3], before=before)
    assert traced.result.stdout == "(9, 0) 32 3\n"


@pytest.mark.parametrize(
    ("version", "body", "words"),
    [
        ("cuda = None", "", "CPU-only build; install a CUDA build"),
        ("cuda = None; hip = '6.2'", "", "ROCm"),
        ("cuda = '10.2'", "", "install a build for CUDA 11, 12 or 13"),
        (
            "cuda = '13.9'",
            "raise ImportError('libtorch_cuda.so: undefined symbol: ncclNew')",
            "needs ncclNew",
        ),
    ],
)
def test_an_unserved_pytorch_gets_one_line(tmp_path, version, body, words):
    (tmp_path / "torch").mkdir()
    script(tmp_path / "torch", f"__version__ = '2.9'; {version}", "version.py")
    script(tmp_path / "torch", body or "print('imported')", "__init__.py")
    traced = dry_run_source(tmp_path, "import torch", status=2)
    (line,) = traced.result.stderr.splitlines()
    assert words in line and not traced.result.stdout and not traced.folder.exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpu", "l40"], "expected one of t4, l4"),
        (["--memory", "24"], "with its unit"),
        (["--memory", "2TiB"], "to 1TiB"),
        (["--gpu", "h100", "--memory", "100MiB"], "leaves nothing for the job"),
        (["--devices", "17"], "1..=16"),
        (["--ranks", "0"], "--ranks"),
        (["--steps", "-1"], "--steps"),
        (["--search", "9..1"], "the smaller first"),
        (["--search", "1..9"], "needs {} in the command"),
    ],
)
def test_bad_flags_are_refused_before_the_job_starts(tmp_path, flags, words):
    result = gpuleak("dry-run", *flags, "--", "echo", "started", cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert words in result.stderr


def test_the_hint_for_a_mistyped_command_is_a_dry_run_too(tmp_path):
    script(tmp_path, "pass", "train.py")
    assert (
        "try: gpuleak dry-run -- python train.py" in dry_run(tmp_path, "train.py", status=127).result.stderr
    )


def test_a_job_that_keeps_the_bootstrap_out_fits_only_unless(tmp_path):
    traced = dry_run(tmp_path, PYTHON, "-I", "-c", "import torch; torch.ones(9, device='cuda')")
    (caveat,) = traced.dry_run["caveats"]
    assert traced.dry_run["fits"] and "python -I" in caveat


def test_the_fabric_example_and_its_regression_test(tmp_path, with_package):
    (found,) = dry_run(tmp_path, PYTHON, EXAMPLES / "fabric_loop.py").faults
    assert (found["kind"], found["holder"]) == ("stale", "run_epoch() local checkpoint[*]")
    test = shutil.copy(EXAMPLES / "test_fabric_memory.py", tmp_path)
    pytest_ = [PYTHON, "-m", "pytest", "-p", "gpuleak.pytest_plugin", test]
    assert "1 failed, 1 passed" in dry_run(tmp_path, *pytest_, env=with_package, status=1).result.stdout
