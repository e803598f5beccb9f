"""Jobs of many ranks and nodes."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from attaching import job, tell
from harness import (
    GPULEAK,
    JOBS,
    MIB,
    PYTHON,
    TIMEOUT,
    device,
    generated,
    gpuleak,
    report_of,
    run,
    script,
    trace_source,
)

RANK = """
    import os, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    rank, local = dist.get_rank(), int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local)
    stray = torch.ones(1 << 20, device="cuda:0") if rank == 3 else None
    model = torch.nn.Linear(512, 512).cuda()
    optimizer, history, samples = torch.optim.SGD(model.parameters()), [], []
    for step in range(12):
        model(torch.ones(8, 512, device="cuda")).sum().backward()
        history.append(model.weight.grad.clone())
        if rank == 2:
            samples.append(torch.empty(2 << 20, device="cuda"))
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()  # Or one of its threads may abort the interpreter's end.
"""
WAITS = "import probe; probe.library.change(None, 512, 0); print(flush=True); input()"


@pytest.fixture
def port():
    """While it is bound but not listening, torchrun can take it and the kernel gives it to nobody else."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.mark.full
def test_two_torchrun_nodes_share_a_folder(tmp_path, port):
    launcher = [
        PYTHON,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    source = script(tmp_path, RANK)

    def node(rank):
        command = [
            *device(2, simulated=True),
            GPULEAK,
            "trace",
            "-o",
            "run",
            "--",
            *launcher,
            f"--node-rank={rank}",
            source,
        ]
        return run(*command, cwd=tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)

    with ThreadPoolExecutor() as pool:
        assert [
            (result.returncode, result.returncode and result.stderr) for result in pool.map(node, range(2))
        ] == [(0, 0)] * 2
    report = report_of(tmp_path / "run")
    places = [
        (found["rank"], found["local_rank"], found["host"], found["devices"][-1]["device"])
        for found in report["processes"]
    ]
    assert places == [(rank, rank % 2, socket.gethostname(), rank % 2) for rank in range(4)]
    assert report["complete"] and len({found["run"] for found in report["processes"]}) == 1
    found = [(found["kind"], found["ranks"], found["bytes_per_iteration"]) for found in report["findings"]]
    assert found == [("growth", [2], 8 * MIB), ("growth", [0, 1, 2, 3], MIB), ("wrong-device", [3], None)]
    assert [(odd["rank"], odd["site"]["source"][:7]) for odd in report["outliers"]] == [(2, "samples")]
    assert "Rank 2 differs" in (tmp_path / "run/report.md").read_text().replace("`", "")
    with ThreadPoolExecutor() as pool:
        assert all("earlier run" in result.stderr for result in pool.map(node, range(2)))


def test_512_ranks_give_a_short_report_that_names_the_odd_one(tmp_path):
    folder = generated(tmp_path / "run", ranks=512, steps=12, kept_per_step=64)
    limited = ["prlimit", "--nofile=256:1024", GPULEAK]
    text, report = run(*limited, "report", folder, check=True).stdout, report_of(folder)
    assert [(found["site"]["line"], len(found["ranks"])) for found in report["findings"]] == [
        (31, 1),
        (30, 512),
    ]
    assert (
        "Of 512 ranks, it is only in rank 3" in text
        and "Rank 3 differs" in text
        and "also in ranks 1-511" in text
    )
    assert len(text.splitlines()) < 150
    assert len(gpuleak("report", folder, "--format", "html", check=True).stdout) < 5_000_000


@pytest.mark.full
def test_lightnings_ddp_spawn(tmp_path):
    source = """
        import lightning, torch
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer, self.seen = torch.nn.Linear(512, 512), []
            def training_step(self, batch, _):
                self.seen.append(self.layer.weight.detach().clone())
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        if __name__ == "__main__":
            trainer = lightning.Trainer(devices=2, strategy="ddp_spawn", max_epochs=1, barebones=True)
            trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(24, 512), num_workers=1))
    """
    traced = trace_source(tmp_path, source, before=device(2, simulated=True), timeout=300)
    traced.assert_sound()
    assert [(found["ranks"], found["bytes_per_iteration"]) for found in traced.faults] == [([0, 1], MIB)]


def slurm(task, step=0):
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": str(step),
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_PROCID": str(task),
    }


@pytest.fixture
def node(tmp_path, probe):
    return [
        *device(),
        "env",
        f"PYTHONPATH={JOBS}",
        GPULEAK,
        "trace",
        "-o",
        tmp_path / "run",
        "--",
        PYTHON,
        "-c",
        WAITS,
        probe,
    ]


def test_tasks_of_one_srun_share_a_folder_even_one_after_the_other(tmp_path, node):
    results = [
        run(*node, input="\n", env=env) for env in (slurm(0), slurm(1), slurm(1), slurm(2, step=1), {})
    ]
    assert [result.returncode for result in results] == [0, 0, 2, 2, 2]
    assert len(report_of(tmp_path / "run")["processes"]) == 2


@pytest.mark.parametrize(("first", "second", "joins"), [("a", "a", True), ("a", "b", False), ("", "", False)])
def test_a_running_job_is_joined_only_by_its_own_nodes(tmp_path, node, first, second, joins):
    with job(tmp_path, *node, before=[], env={"GPULEAK_JOB": first}, stderr=subprocess.DEVNULL) as running:
        result = run(*node, input="\n", env={"GPULEAK_JOB": second})
        assert result.returncode == 0 if joins else "in use by another run" in result.stderr
        assert run(*node, input="\n", env={"GPULEAK_JOB": second}).returncode == 2, "that is a restart"
        tell(running)
        assert running.wait(TIMEOUT) == 0
    assert (tmp_path / "run/report.txt").read_text().count("Report for") == 1 + joins
    assert not list((tmp_path / "run").glob(".*"))
