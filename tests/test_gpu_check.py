"""gpu-check runs no test at all if its list names one that has been renamed."""

import re

from harness import ROOT


def test_each_listed_test_exists():
    listed = re.findall(r"^(test_\w+\.py)::(\w+)", (ROOT / "gpu-check/tests.txt").read_text(), re.MULTILINE)
    missing = [name for file, name in listed if f"def {name}(" not in (ROOT / "tests" / file).read_text()]
    assert listed and missing == []
