"""Each process that uses the GPU gets a file, and no other does."""

from harness import EXAMPLES, ON_GPU, PYTHON, device, gpuleak, script, svg_texts, trace, trace_source


def live_at_exit(traced):
    exits = (
        mark for process in traced.report["processes"] for mark in process["marks"] if mark["kind"] == "exit"
    )
    return sorted(mark["devices"][0]["live_bytes"] for mark in exits)


def test_children_by_fork_spawn_and_exec(tmp_path):
    source = """
        import multiprocessing, subprocess, sys, torch
        kept = []
        def keep(kib):
            kept.append(torch.empty(kib * 256, device="cuda"))
        class Files(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                kept.clear()  # A forked worker drops its copy of a tensor on the GPU.
                return torch.load("x.pt")
        if __name__ == "__main__":
            for method, kib in (("fork", 1), ("spawn", 2)):
                child = multiprocessing.get_context(method).Process(target=keep, args=(kib,))
                child.start()
                child.join()
            subprocess.run([sys.executable, "-c", "import job; job.keep(3)"], check=True)
            subprocess.run([sys.executable, "-c", "import torch; torch.cuda.is_available()"], check=True)
            torch.save(torch.ones(1), "x.pt")
            for _ in range(2):
                list(torch.utils.data.DataLoader(Files(), num_workers=2, multiprocessing_context="fork"))
                keep(2)
    """
    traced = trace_source(tmp_path, source)
    traced.assert_sound()
    assert len(list(traced.folder.glob("*.gpuleak"))) == 4
    assert live_at_exit(traced) == [1024, 2048, 3072, 4096]


def test_a_job_behind_a_shell_and_a_killed_child(tmp_path):
    job = script(tmp_path, "import os, torch; x = torch.empty(256, device='cuda'); os.kill(os.getpid(), 9)")
    traced = trace(tmp_path, *device(), "sh", "-c", f"{PYTHON} {job}; exit 5", status=5, before=[])
    assert traced.stacks() == {(("<module>", "job.py", 1),): 1024}
    assert traced.process["simulated"] is not ON_GPU and not traced.marks("exit")


def test_ranks_of_lightnings_ddp(tmp_path):
    example = EXAMPLES / "resume_oom.py"
    traced = trace(tmp_path, PYTHON, example, "fresh", "unused", 2, before=device(devices=2, simulated=True))
    traced.assert_sound()
    found = [(process["rank"], process["devices"][-1]["device"]) for process in traced.report["processes"]]
    assert found == [(0, 0), (1, 1)]
    gpuleak("flamegraph", traced.folder, "--rank", 1, "--at", "step:2", "-o", tmp_path / "x.svg", check=True)
    title, subtitle, frames = svg_texts(tmp_path / "x.svg")
    assert "step:2 on cuda:1" in title and "rank 1" in subtitle
    assert frames == svg_texts(traced.folder / "step-2-rank1-cuda1.svg")[2]
