"""The model of the caching allocator beside PyTorch's own, on the same seeded random requests."""

import json
import os

import pytest
from harness import BUILT, JOBS, PYTHON, device, needs_gpusim, release_device, run

pytestmark = needs_gpusim

SETTINGS = [
    "",
    "expandable_segments:True",
    "max_split_size_mb:32",
    "roundup_power2_divisions:4",
    "garbage_collection_threshold:0.6",
    "max_split_size_mb:21,roundup_power2_divisions:[2:1,16:2,32:8,>:4],garbage_collection_threshold:0.8",
    "expandable_segments:True,max_split_size_mb:64,garbage_collection_threshold:0.5,roundup_power2_divisions:1",
    "large_segment_size_mb:32,max_split_size_mb:40,max_non_split_rounding_mb:64",
]
# The options that a release lacks.
LACKING = {"2.0": ("expandable", "large_segment"), "2.8": ("large_segment",), "2.16": ()}
SEEDS = 40 if "GPULEAK_TEST_FULL" in os.environ else 12
ACTIONS = 2000


def assert_model_agrees(settings, *python):
    real = run(
        *python, JOBS / "random_requests.py", SEEDS, ACTIONS, env={"PYTORCH_CUDA_ALLOC_CONF": settings}
    )
    assert real.returncode == 0, real.stderr
    modelled = run(BUILT / "examples/model_requests", input=real.stdout)
    assert modelled.returncode == 0, modelled.stderr
    scripts = json.loads(real.stdout)
    for seed, (script, results) in enumerate(zip(scripts, json.loads(modelled.stdout), strict=True)):
        for index, (expected, found) in enumerate(zip(script["results"], results, strict=True)):
            assert found == expected, f"seed {seed}, action {index}: {script['actions'][index]}"
    failures = [has_succeeded for script in scripts for _, has_succeeded in script["results"]].count(False)
    assert 0 < failures < SEEDS * ACTIONS / 4


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_reserve_is_equal_after_every_event_and_the_same_requests_fail(settings):
    assert_model_agrees(settings, *device(memory_mib=1500, simulated=True), PYTHON)


@pytest.mark.full
@pytest.mark.parametrize(
    ("release", "settings"),
    [
        (name, text)
        for name, lacked in LACKING.items()
        for text in SETTINGS
        if not any(map(text.count, lacked))
    ],
)
def test_that_holds_on_the_other_releases(release, settings):
    assert_model_agrees(settings, *release_device(release, memory_mib=1500), "python")
