"""The README and docs/: their links resolve, and their commands print what they show.

In a `console` fence, a line that starts with `$ ` is a command, and the lines below it are its output. A line
of only `…` stands for any lines. A command must succeed, unless it ends with a comment `# exit status N`.
After the comment `# the figures vary`, no number is compared.

After a change to what gpuleak prints, this rewrites the outputs that differ, in all pages or in those named:

    .venv/bin/python tests/test_manual.py [PAGE...]

Read the diff afterwards: an excerpt can lose its first or last line if that was reworded completely.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

import pytest
from harness import EXAMPLES, ROOT, needs_gpusim, run

PAGES = [ROOT / "README.md", ROOT / "sample-traces/README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = re.compile(
    r"(?:pid |process-)\d+|\d{8}-\d{6}|[\d.]+\s*(?:m?s|seconds?|minutes?|hours?|days?|\w*B\s+an\s+hour)\b"
)
ANY_FIGURE = re.compile(rf"{VARYING.pattern}|\d[\d.,]*(?:\s+\w*B\b)?")
GAP = "…"


def name_of(page):
    return str(page.relative_to(ROOT))


def fences(page, language):
    return [body for found, body in FENCE.findall(page.read_text()) if found == language]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def make_clone(folder):
    """What the commands need of a clone after `make setup`."""
    for name in ("examples", "sample-traces"):
        shutil.copytree(ROOT / name, folder / name)
    for name in (".venv", "gpusim", "pyproject.toml", "python", "target"):
        (folder / name).symlink_to(ROOT / name)


def printed_by(command, clone):
    (set_path,) = re.findall(r"^export PATH=.*", PAGES[0].read_text(), re.MULTILINE)
    # The harness pins cuBLAS's workspace, which a reader does not.
    script = f"unset CUBLAS_WORKSPACE_CONFIG\n{set_path}\n{command}"
    streams = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = run("bash", "-c", script, cwd=clone, env={"PYTHONUNBUFFERED": "1"}, timeout=600, **streams)
    expected = re.search(r"# exit status (\d+)$", command)
    assert result.returncode == (int(expected[1]) if expected else 0), f"{command}\n{result.stdout}"
    return [line.rstrip() for line in result.stdout.splitlines()]


def steady(lines, varying=VARYING):
    """The words that every run prints. A longer figure can move the end of a line."""
    return varying.sub("N", "\n".join(lines)).split()


def most_like(wanted, printed, start):
    """Where in `printed`, from `start` on, the lines `wanted` are, or those most like them."""

    def words(lines):
        return [word for line in lines for word in (*steady([line]), "\n")]

    matcher = SequenceMatcher(b=words(wanted), autojunk=False)

    def likeness(span):
        matcher.set_seq1(words(printed[span]))
        return matcher.ratio()

    first = max(range(start, len(printed) + 1), key=lambda at: likeness(slice(at, at + len(wanted))))
    near = range(-5, 6)
    spans = (slice(max(start, first + up), first + len(wanted) + down) for up in near for down in near)
    return max((span for span in spans if span.start < span.stop), key=likeness)


def refreshed_output(shown, printed, varying=VARYING):
    """`shown`, with each excerpt that is out of date replaced by the same part of `printed`."""
    excerpts = [part.splitlines() for part in re.split(f"(?m)^{GAP}\n", shown)]
    position, parts = 0, []
    for index, excerpt in enumerate(excerpts):
        if excerpt or len(excerpts) == 1:
            span = most_like(excerpt, printed, position)
            start = 0 if index == 0 else span.start
            position = len(printed) if index == len(excerpts) - 1 else min(span.stop, len(printed))
            if steady(excerpt, varying) != steady(printed[start:position], varying):
                excerpt = printed[start:position]
        parts.append("".join(f"{line}\n" for line in excerpt))
    return f"{GAP}\n".join(parts)


def refreshed(page, clone):
    """Runs the page's commands in order, and gives its text with what they printed."""

    def command(found):
        varying = ANY_FIGURE if found[1].endswith("# the figures vary") else VARYING
        return f"$ {found[1]}\n{refreshed_output(found[2], printed_by(found[1], clone), varying)}"

    def fence(found):
        return f"```console\n{COMMAND.sub(command, found[2])}```" if found[1] == "console" else found[0]

    make_clone(clone)
    return FENCE.sub(fence, page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_python_code_is_from_the_examples():
    sources = "\n".join(path.read_text() for path in EXAMPLES.glob("*.py"))
    for code in (code for page in PAGES for code in fences(page, "python")):
        assert code in sources, code


def test_an_excerpt_that_is_out_of_date_is_replaced():
    printed = ["in pid 7", "skipped", "", "the peak is 2 MiB", "at line 3", "", "the end"]
    shown = "in pid 5\n…\nthe peak is 2 MiB\nat line 3\n…\n"
    assert refreshed_output(shown, printed) == shown
    assert refreshed_output(shown.replace("2 MiB", "1 MiB"), printed) == shown
    assert refreshed_output("", printed).splitlines() == printed


@pytest.mark.full
@needs_gpusim
@pytest.mark.parametrize("page", [page for page in PAGES if fences(page, "console")], ids=name_of)
def test_commands_print_what_is_shown(page, tmp_path):
    assert refreshed(page, tmp_path) == page.read_text(), "tests/test_manual.py says how to refresh a page"


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or PAGES):
        with tempfile.TemporaryDirectory() as scratch:
            path.write_text(refreshed(path, Path(scratch)))
