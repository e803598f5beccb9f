"""Code that was not written for gpuleak. programs/ has torchmetrics' AUROC."""

import pytest
from harness import JOBS, PYTHON, line_of, trace

JOB = JOBS / "hugging_face.py"


def trace_job(folder, *arguments):
    traced = trace(folder, PYTHON, JOB, *arguments, env={"HF_HUB_OFFLINE": "1"})
    traced.assert_sound()
    return traced


@pytest.mark.parametrize("arguments", [["train"], ["generate", 1], ["generate", 10]], ids=str)
def test_hugging_face_is_clean(tmp_path, arguments):
    assert trace_job(tmp_path, *arguments).faults == []


def test_a_trainer_callback_that_keeps_weights(tmp_path):
    (found,) = trace_job(tmp_path, "train", "keep").faults
    assert (found["kind"], found["holder"], found["site"]["line"]) == (
        "growth",
        "kept[*]",
        line_of(JOB, ".clone()"),
    )
    assert found["bytes_per_iteration"] == pytest.approx(4096 * 128 * 4, rel=0.1)


def test_a_generate_loop_that_keeps_its_outputs(tmp_path):
    traced = trace_job(tmp_path, "generate", 10, "keep")
    readings = list(map(int, traced.result.stdout.split()))
    (found,) = traced.faults
    assert (found["kind"], found["site"]["line"]) == ("growth", line_of(JOB, "model.generate"))
    assert found["holder"].startswith("kept[*]")
    assert found["bytes_per_iteration"] == pytest.approx((readings[-1] - readings[1]) / 8, rel=0.1)
    assert len(traced.marks("loop")) == 10
