"""A dry run runs what people run, and allocates as the same job does on plain gpusim."""

import json
import re

import pytest
from harness import JOBS, PYTHON, ROOT, device, dry_run, dry_run_source, require_installed, run, script, trace

RELEASES = [None, *(pytest.param(name, marks=pytest.mark.full) for name in ("2.0", "2.8", "2.16"))]
SLOW = {"timeout": 600}


def python_of(release):
    if release is None:
        return PYTHON
    require_installed((ROOT / "target/versions" / release / "installed").exists(), f"PyTorch {release}")
    return ROOT / "target/versions" / release / "bin/python"


def last_json(result):
    return json.loads(re.findall(r"^\{.*", result.stdout, re.MULTILINE)[-1])


@pytest.mark.parametrize("release", RELEASES)
def test_masks_lengths_and_counters_are_those_of_the_cpu(tmp_path, release):
    traced = dry_run(tmp_path, python_of(release), JOBS / "values.py", "cuda")
    assert last_json(traced.result) == last_json(run(python_of(release), JOBS / "values.py", "cpu"))
    assert traced.dry_run["caveats"] == []


@pytest.mark.parametrize("release", RELEASES)
def test_linalg_sampling_and_cudnns_graphs(tmp_path, release):
    traced = dry_run(
        tmp_path,
        python_of(release),
        JOBS / "libraries.py",
        flags=["--gpu", "h100" if release != "2.0" else "a10g"],
    )
    assert traced.result.stdout == "done\n"
    assert {"cuDNN's", "cuSOLVER's"} <= {caveat.split()[0] for caveat in traced.dry_run["caveats"]}


@pytest.mark.full
def test_a_build_with_no_kernels_for_the_card_is_refused(tmp_path):
    traced = dry_run(tmp_path, python_of("2.0"), "-c", "import torch", flags=["--gpu", "b200"], status=2)
    assert "has no kernels for a b200" in traced.result.stderr


@pytest.mark.parametrize("release", [None, *RELEASES[2:]])
def test_torch_compile_runs_tritons_kernels_and_keeps_no_cache(tmp_path, release):
    source = """
        import torch
        model = torch.compile(torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()).cuda())
        model(torch.ones(512, 256, device="cuda")).sum().backward()
        from torch._inductor import metrics
        print(metrics.generated_kernel_count > 0)
    """
    env = {name: str(tmp_path / "cache") for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
    traced = dry_run(
        tmp_path, python_of(release), script(tmp_path, source), env=env, flags=["--allow-writes"], **SLOW
    )
    assert (traced.result.stdout, traced.dry_run["fits"]) == ("True\n", True)
    assert not (tmp_path / "cache").exists()


def test_generate_makes_every_token_and_routing_reaches_every_expert(tmp_path):
    source = """
        import torch
        from transformers import MixtralConfig, MixtralForCausalLM
        sizes = dict(hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
        model = MixtralForCausalLM(MixtralConfig(**sizes, num_key_value_heads=2, eos_token_id=0)).cuda()
        prompt = torch.randint(1, 999, (2, 200)).cuda()
        print(model.generate(prompt, max_new_tokens=12, do_sample=True, top_p=0.9).shape[1])
        scores = torch.nn.Linear(64, 8).cuda()(torch.ones(4096, 64, device="cuda"))
        print(min(torch.bincount(scores.topk(2).indices.flatten(), minlength=8).tolist()) > 900)
    """
    assert dry_run_source(tmp_path, source).result.stdout.split() == ["212", "True"]


@pytest.mark.full
@pytest.mark.parametrize("job", ["Mlp", "ResNet", "Recommender", "Vit"])
def test_computing_values_changes_no_allocation(tmp_path, job):
    def figures(traced):
        (found,) = traced.process["devices"]
        return (
            found["allocations"],
            found["peak"]["live_bytes"],
            found["peak"]["roles"],
            found["last"]["live_bytes"],
        )

    plain = trace(tmp_path, PYTHON, JOBS / "training.py", job, before=device(simulated=True))
    assert figures(dry_run(tmp_path, PYTHON, JOBS / "training.py", job)) == figures(plain)


@pytest.mark.parametrize(
    "kind",
    [
        "fsdp2",
        *(pytest.param(kind, marks=pytest.mark.full) for kind in ("ddp", "gloo", "fsdp", "zero2", "zero3")),
    ],
)
def test_one_rank_of_four_has_the_peak_of_rank_0_among_four(tmp_path, kind):
    env = {}
    if kind.startswith("zero"):
        require_installed((ROOT / "target/deepspeed/installed").exists(), "DeepSpeed")
        env["PYTHONPATH"] = str(ROOT / "target/deepspeed")
    job = [JOBS / "sharded.py", kind]
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", 4]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    four = dry_run(tmp_path, *torchrun, *local, *job, flags=["--devices", 4], env=env, **SLOW)
    assert len(four.report["processes"]) == 4 and four.dry_run["fits"]
    launcher = [*torchrun, "--nnodes", 2] if kind == "ddp" else [PYTHON]
    one = dry_run(tmp_path, *launcher, *job, flags=["--ranks", 4], env=env, **SLOW)
    assert last_json(one.result)["names"] == last_json(four.result)["names"] == [kind] * 4
    assert one.dry_run["peak_live_bytes"] == pytest.approx(last_json(four.result)["peak"], rel=0.01)
    assert any("NCCL" in caveat for caveat in one.dry_run["caveats"])
    assert not any("_verify_param_shape" in caveat for caveat in one.dry_run["caveats"])


@pytest.mark.full
def test_a_7b_model_trains_within_4_gib_of_host_memory(tmp_path):
    source = """
        import resource, torch
        from transformers import LlamaConfig, LlamaForCausalLM
        torch.set_default_dtype(torch.bfloat16)
        with torch.device("cuda"):
            model = LlamaForCausalLM(LlamaConfig(use_cache=False))
        optimizer = torch.optim.AdamW(model.parameters())
        tokens = torch.randint(32000, (1, 2048)).cuda()
        for _ in range(3):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(model.num_parameters(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
    """
    traced = dry_run_source(tmp_path, source, flags=["--gpu", "h200"])
    parameters, resident = map(int, traced.result.stdout.split())
    assert parameters > 6.7e9 and resident < 4 << 30
    assert traced.dry_run["peak_live_bytes"] > 8 * parameters and len(traced.marks("step")) == 3


def test_a_large_copy_to_the_device_moves_no_bytes(tmp_path):
    source = """
        import resource, torch
        weights = torch.ones(16 << 20)
        resident = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        before = resident()
        copies = [weights.cuda().clone() for _ in range(32)]
        print(resident() - before, torch.ones(9).cuda().sum().item())
    """
    grown_mib, small_sum = dry_run_source(tmp_path, source).result.stdout.split()
    assert int(grown_mib) < 256 and small_sum == "9.0"
