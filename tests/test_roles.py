"""What a peak or a failure is made of: roles, modules and phases, against the job's own sums."""

import json
import pickle
import re

import pytest
from harness import (
    JOBS,
    MIB,
    PYTHON,
    ROOT,
    device,
    gpuleak,
    report_of,
    require_installed,
    svg_texts,
    trace,
    trace_capped,
    trace_source,
)
from test_programs import PROGRAM_ENVIRONMENT, PROGRAMS

STATE = ("weights", "gradients", "optimizer_state")
ROLES = [*STATE, "activations", "temporaries", "workspaces", "other"]
# Whose activations each kind's are compared with.
COUNTED_AS = {"trainer": "transformer", "ddp": "transformer", "fsdp": "transformer", "fsdp1": "transformer"}


def main_device(process):
    return max(process["devices"], key=lambda found: found["peak"]["live_bytes"])


def parts(moment):
    return {(part["role"], part["part"]): part["bytes"] for part in moment["parts"]}


def most_rounding(sizes):
    """The allocator does not split a large block to save less than 1 MiB."""
    return sum(MIB if size > MIB else 511 for size in sizes)


def assert_peak(peak, own, activations):
    kind, roles, requested = own["kind"], peak["roles"], peak["requested_roles"]
    assert list(roles) == ROLES and not peak["roles_inferred"]
    assert sum(roles.values()) == peak["live_bytes"] == own["peak"], kind
    assert roles["other"] < 0.02 * peak["live_bytes"], kind
    buckets = parts(peak).get(("gradients", "ddp_buckets"), 0)
    for role in STATE:
        # Neither the buckets nor the rounding are in the job's sums.
        spare = buckets if role == "gradients" else 0
        assert requested[role] - spare == pytest.approx(sum(own[role]), abs=MIB if spare else 0), (kind, role)
        assert 0 <= roles[role] - requested[role] <= most_rounding(own[role]) + spare
    assert (buckets >= sum(own["gradients"])) == (kind == "ddp")
    if activations:
        assert roles["activations"] == pytest.approx(activations, rel=0.05), kind
    # FSDP keeps the gradients of a whole layer in one block.
    if not kind.startswith("fsdp"):
        modules = {module["name"]: sum(module["roles"][role] for role in STATE) for module in peak["modules"]}
        for name, sizes in own["by_module"].items():
            assert 0 <= modules[name] - sum(sizes) <= most_rounding(sizes), (kind, name)


def assert_kinds(folder, *kinds):
    counts = {f"{COUNTED_AS.get(kind, kind)}-count" for kind in kinds if "-" not in kind}
    before = device(devices=2, simulated=True)
    traced = trace(folder, PYTHON, JOBS / "roles.py", *sorted(counts), *kinds, before=before)
    traced.assert_sound()
    processes = traced.report["processes"]
    owns = [json.loads((folder / f"{process['pid']}.json").read_text()) for process in processes]
    activations = {own["kind"]: own.get("activations") for own in owns}
    peaks = {}
    for process, own in zip(processes, owns, strict=True):
        if own["kind"] in kinds:
            peaks[own["kind"]] = main_device(process)["peak"]
            counted = activations.get(f"{COUNTED_AS.get(own['kind'], own['kind'])}-count")
            assert_peak(peaks[own["kind"]], own, counted)
    assert set(peaks) == set(kinds)
    return peaks


def test_roles_equal_the_jobs_own_sums(tmp_path):
    kinds = ("transformer", "transformer-small", "resnet", "lora", "checkpointing", "fsdp", "trainer")
    peaks = assert_kinds(tmp_path, *kinds)
    assert (peaks["transformer"]["phase"], peaks["transformer-small"]["phase"]) == ("backward", "optimizer")
    assert parts(peaks["resnet"])["activations", "inputs"] >= 32 * 3 * 128 * 128 * 4
    assert parts(peaks["checkpointing"])["activations", "recomputed"] > 20 * MIB
    assert parts(peaks["fsdp"])["temporaries", "gathered_weights"] > 3 * MIB
    sizes = [module["bytes"] for module in peaks["lora"]["modules"]]
    assert len(sizes) > 100 and sizes == sorted(sizes, reverse=True)
    largest = peaks["transformer"]["largest"][0]
    assert largest["module"]["name"].startswith("model.layers.*.") and largest["layers"] == 6


@pytest.mark.full
def test_roles_under_ddp_fsdp1_autocast_and_compile(tmp_path):
    peaks = assert_kinds(tmp_path, "ddp", "fsdp1", "autocast", "compiled")
    assert parts(peaks["autocast"])["activations", "autocast_copies"] > 9 * MIB


@pytest.mark.full
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_roles_under_deepspeed(tmp_path, stage):
    folder = ROOT / "target/deepspeed"
    require_installed((folder / "installed").exists(), "DeepSpeed")
    before = ["env", f"PYTHONPATH={folder}", *device(simulated=True)]
    traced = trace(tmp_path, PYTHON, JOBS / "zero_roles.py", stage, before=before)
    traced.assert_sound()
    own = json.loads((tmp_path / "own.json").read_text())
    (peak,) = [found["peak"] for process in traced.report["processes"] for found in process["devices"]]
    assert sum(peak["roles"].values()) == own["peak"] and peak["roles"]["other"] < 0.02 * own["peak"]
    # ZeRO's sizes for a parameter: 2 bytes of weight, and 4 each for its master copy and Adam's two moments.
    assert peak["requested_roles"]["weights"] == 2 * own["parameters"]
    # A scalar or two from the step stay beside them.
    assert 0 <= peak["requested_roles"]["optimizer_state"] - 12 * own["parameters"] <= 8
    assert parts(peak)["optimizer_state", "master_weights"] == pytest.approx(4 * own["parameters"], abs=MIB)
    # The peak comes before the first gradient is kept, but the later stages have made room for them all.
    assert peak["requested_roles"]["gradients"] == (0 if stage == 1 else 2 * own["parameters"])


def test_a_failure_names_its_phase_and_module_and_what_was_to_come(tmp_path):
    traced = trace(tmp_path, PYTHON, JOBS / "failing_phases.py")
    phases = {int(pid): phase for phase, pid in map(str.split, traced.result.stdout.splitlines())}
    failures = {
        phases[found["pid"]]: found["devices"][0]["out_of_memory"] for found in traced.report["processes"]
    }
    assert {phase: failure["phase"] for phase, failure in failures.items()} == {
        name: name for name in phases.values()
    }
    for phase in ("forward", "backward", "evaluation"):
        assert failures[phase]["module"] == {"name": "1.1", "class": "Block", "model": "Sequential"}, phase
    assert failures["building"]["tensor"] == "float32 [1048576, 1048576]"
    weights = (256 * 256 + 256) * 4
    expected = {"gradient_bytes": weights, "optimizer_state_bytes": 2 * weights, "optimizers": ["Adam"]}
    assert failures["forward"]["still_to_come"] == failures["backward"]["still_to_come"] == expected
    assert failures["optimizer"]["still_to_come"]["optimizer_state_bytes"] is None
    assert failures["evaluation"]["still_to_come"] is None
    for failure in failures.values():
        assert sum(failure["roles"].values()) == failure["live_bytes"]


def test_the_logits_under_a_trainer_are_named_in_every_view(tmp_path):
    program = PROGRAMS / "faulty/trainer_logits.py"
    traced = trace_capped(tmp_path, 2048, program, status=1, env=PROGRAM_ENVIRONMENT)
    first_screen = "\n".join((traced.folder / "report.txt").read_text().splitlines()[:24])
    pages = [(traced.folder / name).read_text() for name in ("report.md", "report.html", "timeline.svg")]
    for text in (first_screen, *pages):
        assert "lm_head" in text and "the loss (cross_entropy)" in text and "float32 [8, 512, 50257]" in text
    assert "the card: 2.00 GiB" in first_screen and "AdamW's state had not been allocated yet" in first_screen
    assert "the largest free piece" not in (traced.folder / "report.txt").read_text()
    assert "loss in chunks" in traced.faults[0]["advice"]
    dismissed = [(row["site"]["line"], row["holder"], row["reason"]) for row in traced.report["dismissed"]]
    assert len(dismissed) == len(set(dismissed)) > 0

    peak = traced.process["devices"][0]["peak"]
    assert ("lm_head", "Linear", 786 * MIB) in [
        (row["name"], row["class"], row["bytes"]) for row in peak["modules"][:2]
    ]
    assert [found["site"]["function"] for found in peak["sites"][0]["below"][:2]].count(
        "fixed_cross_entropy"
    ) == 1
    drawn = {}
    for by in ("stack", "module", "holder"):
        gpuleak("flamegraph", traced.folder, "--at", "peak", "--by", by, "-o", tmp_path / "x.svg", check=True)
        drawn[by] = dict(svg_texts(tmp_path / "x.svg")[2])
        assert drawn[by]["all"] == peak["live_bytes"]
    assert drawn["module"]["lm_head (Linear)"] == 786 * MIB and "* (GPT2Block)" in drawn["module"]
    assert "transformer.h.1.mlp.act" in drawn["module"]
    assert drawn["holder"]["forward() local logits"] == 786 * MIB
    assert "GPT2MLP.forward" in drawn["stack"]


def test_state_that_can_never_fit_is_added_up(tmp_path):
    program = PROGRAMS / "faulty/adam_state.py"
    traced = trace_capped(tmp_path, 1100, program, status=1, env=PROGRAM_ENVIRONMENT)
    weights = 18 * (2 * 768 * 3072 + 3072 + 768) * 4
    needed = f"({4 * weights // MIB:,} MiB) at any batch size"
    assert any(needed in sentence for sentence in traced.faults[0]["evidence"])
    failure = traced.process["devices"][0]["out_of_memory"]
    state = failure["requested_roles"]["optimizer_state"] + failure["still_to_come"]["optimizer_state_bytes"]
    # Each weight has a counter of its steps too.
    assert state == pytest.approx(2 * weights, abs=72 * 4)


def test_caches_and_new_models_at_old_addresses(tmp_path):
    source = """
        import torch
        from torch import nn
        from transformers import LlamaConfig, LlamaForCausalLM

        def use(names):
            model = nn.Sequential()
            for name in names:
                model.add_module(name, nn.Linear(64, 64))
            return model.cuda()(torch.ones(1, 64, device="cuda")), model

        for number in range(20):
            use([f"old{number}", "<b>;\\x1b[2J"])
        kept = use(["<b>;\\x1b[2J", "new"])

        sizes = dict(hidden_size=128, intermediate_size=128, num_hidden_layers=8, num_attention_heads=2)
        model = LlamaForCausalLM(LlamaConfig(vocab_size=32, **sizes)).cuda()
        with torch.no_grad():
            cache = model(torch.zeros(4, 512, dtype=torch.long, device="cuda")).past_key_values
        model.k_cache = torch.zeros(8 << 20, device="cuda")
    """
    traced = trace_source(tmp_path, source)
    peak = traced.process["devices"][0]["peak"]
    assert parts(peak)["activations", "kv_cache"] == 8 * 2 * 4 * 512 * 128 * 4 + 32 * MIB
    linear = {found["name"]: found["roles"] for found in peak["modules"] if found["model"] == "Sequential"}
    assert set(linear) == {"<b>;\x1b[2J", "new"}
    assert all(
        roles["weights"] == 64 * 64 * 4 + 512 and roles["activations"] == 512 for roles in linear.values()
    )
    gpuleak("flamegraph", traced.folder, "--by", "module", "-o", traced.folder / "modules.svg", check=True)
    for name in ("report.txt", "report.md", "report.html", "modules.svg"):
        text = (traced.folder / name).read_text()
        assert "\x1b" not in text and (name.endswith(("txt", "md")) or "<b>;" not in text)


def test_short_lived_modules_keep_their_classes_and_a_view_keeps_its_graph(tmp_path):
    source = """
        import torch
        from torch import nn

        model = nn.Linear(64, 64).cuda()
        flat = torch.ones(64 * 64, device="cuda", requires_grad=True) * 2
        model._parameters["view"] = flat.view(64, 64)
        flat.mul_(2)
        x = torch.ones(1024, 64, device="cuda")
        for _ in range(3):
            before = torch.autograd._get_sequence_nr()
            with torch.no_grad():
                kept = [model(x), nn.Softmax(-1)(x), nn.Tanh()(x[:512])]
            assert torch.autograd._get_sequence_nr() == before
        torch.empty(1 << 20, device="cuda")
    """
    peak = trace_source(tmp_path, source).process["devices"][0]["peak"]
    sizes = {module["class"]: module["roles"]["activations"] for module in peak["modules"]}
    assert (sizes["Softmax"], sizes["Tanh"]) == (1024 * 64 * 4, 512 * 64 * 4)


def test_steady_training_takes_under_a_byte_for_each_event(tmp_path):
    source = """
        import torch
        from torch import nn
        model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(12))).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(1500):
            optimizer.zero_grad()
            model(torch.ones(8, 64, device="cuda")).sum().backward()
            optimizer.step()
    """
    traced = trace_source(tmp_path, source)
    (file,) = traced.folder.glob("*.gpuleak")
    assert file.stat().st_size < traced.process["events"]


TRAINING = """
    import sys, torch
    from torch import nn
    torch.cuda.memory._record_memory_history(stacks="python")
    width = int(sys.argv[1])
    blocks = [nn.Sequential(nn.Linear(256, width), nn.GELU(), nn.Linear(width, 256)) for _ in range(4)]
    model = nn.Sequential(*blocks).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(4):
        optimizer.zero_grad()
        model(torch.ones(24, 256, device="cuda")).sum().backward()
        optimizer.step()
    torch.cuda.memory._dump_snapshot("snapshot.pickle")
    print(sum(weight.nbytes for weight in model.parameters()))
"""


def test_a_snapshots_roles_are_inferred_and_a_diff_names_what_grew(tmp_path):
    good, bad = (trace_source(tmp_path, TRAINING, width) for width in (512, 1024))
    weights = int(bad.result.stdout)
    peak = report_of(tmp_path / "snapshot.pickle")["processes"][0]["devices"][0]["peak"]
    assert (
        peak["roles_inferred"] and not peak["modules"] and sum(peak["roles"].values()) == peak["live_bytes"]
    )
    assert [peak["requested_roles"][role] for role in STATE] == [weights, weights, 2 * weights]
    assert "Roles are inferred" in gpuleak("report", tmp_path / "snapshot.pickle", check=True).stdout

    summary = " ".join(
        json.loads(gpuleak("diff", good.folder, bad.folder, "--format", "json").stdout)["summary"]
    )
    assert (
        re.search(r"has \+8.0 MiB optimizer state, \+4.0 MiB", summary)
        and "Sequential.*.* (Linear)" in summary
    )


def test_a_version_1_trace_has_inferred_roles_and_no_modules():
    peak = report_of(ROOT / "tests/formats/version-1.gpuleak")["processes"][0]["devices"][0]["peak"]
    assert (
        peak["roles_inferred"] and not peak["modules"] and sum(peak["roles"].values()) == peak["live_bytes"]
    )


def assert_requests_agree(traced, folder):
    """With the snapshot that tests/jobs/recorded_requests.py has dumped."""
    gpuleak("export", traced.folder, "--format", "torch-snapshot", "-o", folder / "ours.pickle", check=True)
    ours, theirs = (pickle.loads((folder / name).read_bytes()) for name in ("ours.pickle", "recorder.pickle"))

    def events(snapshot):
        wanted = [
            entry for entry in snapshot["device_traces"][0] if entry["action"] in ("alloc", "free_requested")
        ]
        return [(entry["action"], entry["addr"], entry["size"], entry["stream"]) for entry in wanted]

    expected = events(theirs)
    assert events(ours)[: len(expected)] == expected
    assert len(expected) > 200 and len({stream for *_, stream in expected}) >= 4
    assert any(size % 512 for _, _, size, _ in expected)

    def private_pool(address):
        for segment in theirs["segments"]:
            if 0 <= address - segment["address"] < segment["total_size"]:
                return tuple(segment.get("segment_pool_id", (0, 0)))

    allocations = [entry for entry in ours["device_traces"][0] if entry["action"] == "alloc"]
    pools = [(entry["size"], entry["pool_id"], private_pool(entry["addr"])) for entry in allocations]
    in_graph = [(pool, recorded) for size, pool, recorded in pools if size == 1000 * 999 * 4]
    assert len(in_graph) == 2 and all(pool == recorded for pool, recorded in in_graph)
    assert pools[-1][:2] == (333 * 4, (0, 0)) and pools[0][1] == (0, 0)
    return in_graph[0][0]


def test_requests_agree_with_pytorchs_recorder(tmp_path):
    traced = trace(tmp_path, PYTHON, JOBS / "recorded_requests.py")
    traced.assert_sound()
    assert assert_requests_agree(traced, tmp_path) != (0, 0)
