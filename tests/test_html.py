"""The HTML report, in headless Chromium."""

import re
import shutil
import xml.etree.ElementTree as ElementTree

import pytest
from harness import MIB, PYTHON, SAMPLES, generated, gpuleak, report_of, script, trace
from playwright.sync_api import sync_playwright

MARKUP = "</script><img src=x onerror=document.title=1>&amp;\x1b[2J"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def show(trace):
        (tmp_path / "report.html").write_text(gpuleak("report", trace, "--format", "html", check=True).stdout)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert not errors and len(requests) == 1


def bytes_at(page, mark):
    page.fill("#mark", mark)
    page.press("#mark", "Enter")
    return int(re.sub(r"\D", "", page.get_attribute("#flame div", "title")))


def test_it_has_the_verdict_and_a_flamegraph_for_each_mark(show):
    page, report = show(SAMPLES / "fabric-loop-keep.gpuleak"), report_of(SAMPLES / "fabric-loop-keep.gpuleak")
    assert page.inner_text("h1") == f"gpuleak: {report['verdict']}" and "simulated" in page.inner_text("body")
    assert report["findings"][0]["holder"] in page.inner_text("article")
    for mark in report["processes"][0]["marks"]:
        assert bytes_at(page, f"{mark['kind']}:{mark['index']}") == mark["devices"][0]["live_bytes"]
    assert "finished" in page.inner_text("#holders")

    bytes_at(page, "peak")
    folded = page.locator("#flame div").count()
    page.uncheck("#fold")
    assert page.locator("#flame div").count() > folded
    frame = page.locator("#flame div", has_text="load (torch/serialization.py").first
    label = frame.inner_text()
    frame.click()
    assert "width: 100%" in page.locator("#flame div", has_text=label).first.get_attribute("style")
    page.select_option("#view", label="the whole run, by time")
    page.click("#charts svg:visible", position={"x": 975, "y": 150})
    assert page.input_value("#mark").split(":")[0] in ("exit", "end", "fabric")


def test_it_opens_at_a_fatal_failure_with_its_segments(show):
    page = show(SAMPLES / "resume-oom.gpuleak")
    cache = report_of(SAMPLES / "resume-oom.gpuleak")["processes"][0]["devices"][0]["out_of_memory"]["cache"]
    assert page.inner_text("#segments-title") == "Segments at oom:1"
    assert f"{cache['free_bytes'] / MIB:.1f} MiB free" in page.inner_text("#segments-note")
    bar = page.locator("#segments .bar").first
    free = sum(piece.bounding_box()["width"] for piece in bar.locator(".free").all())
    segment = cache["pinned_segments"][0]
    assert free / bar.bounding_box()["width"] == pytest.approx(
        segment["free_bytes"] / segment["bytes"], abs=0.02
    )


def test_it_explains_a_failure_by_role_and_module(show):
    page = show(SAMPLES / "resume-oom.gpuleak")
    found = report_of(SAMPLES / "resume-oom.gpuleak")["processes"][0]["devices"][0]
    failure = found["out_of_memory"]
    assert page.locator("#account").bounding_box()["y"] < page.locator("#findings").bounding_box()["y"]
    card = page.locator("#card .bands").first
    for role in ("weights", "optimizer_state", "activations"):
        band = card.locator(f"[title^='{role.replace('_', ' ')}']")
        share = band.bounding_box()["width"] / card.bounding_box()["width"]
        assert share == pytest.approx(failure["roles"][role] / found["total_bytes"], abs=0.01)
    assert page.locator("#largest tbody tr").count() == 5

    layers = page.locator("#modules details").first
    assert "*" in layers.inner_text() and not layers.locator("div.module").first.is_visible()
    layers.locator("summary").click()
    names = [row.locator("span").last.inner_text().split()[0] for row in layers.locator("div.module").all()]
    assert len(names) > 1 and set(names) <= {module["name"] for module in failure["modules"]}


def test_the_timeline_zooms_to_an_iteration(show):
    page = show(SAMPLES / "resume-fresh.gpuleak")
    marks = report_of(SAMPLES / "resume-fresh.gpuleak")["processes"][0]["marks"]
    steps = [f"step {mark['index']}" for mark in marks if mark["kind"] == "step"]
    assert set(steps) <= set(page.locator("#view option").all_inner_texts())
    chart = page.locator("#charts svg:visible")

    def shown():
        plot = chart.locator(".plot")
        return plot.get_attribute("data-axis"), *(
            int(plot.get_attribute(f"data-{end}")) for end in ("start", "end")
        )

    whole = shown()
    assert whole[0] == "events" and "optimizer state" in chart.text_content()
    page.select_option("#view", label="the whole run, by time")
    assert shown()[0] == "time"
    page.select_option("#view", label="step 2")
    _, start, end = shown()
    assert whole[1] < start < end < whole[2]
    page.select_option("#view", index=0)
    plot = chart.locator(".plot")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    place = (box["x"] + box["width"] * (start + end) / 2 / whole[2], box["y"] + 20)
    page.mouse.dblclick(*place)
    assert shown()[1:] == (start, end)
    page.mouse.dblclick(*place)
    assert shown() == whole


def test_text_from_the_job_stays_text_and_its_folder_private(show, tmp_path):
    source = f"""
        import _gpuleak, torch
        kept = {{{MARKUP[:20]!r}: []}}
        for _ in range(9):
            next(iter(kept.values())).append(torch.empty(1 << 20, device="cuda"))  # {MARKUP[:-4]}
        _gpuleak.mark({MARKUP[9:]!r})
    """
    traced = trace(tmp_path, PYTHON, script(tmp_path, source, "<b>&.py"), MARKUP)
    page = show(traced.folder)
    assert MARKUP[:-4] in page.inner_text("article") and MARKUP[:20] in page.inner_text("#holders")
    assert "<b>&.py" in page.inner_text("#flame") and bytes_at(page, "user") == 36 * MIB
    assert MARKUP[9:40] in page.inner_text("#flame-title")
    assert page.locator("img, b").count() == 0 and page.title().startswith("gpuleak: 1 leak")
    assert str(tmp_path) not in page.content() and "\x1b" not in page.content() + traced.result.stderr
    timeline = "".join(ElementTree.parse(traced.folder / "timeline.svg").getroot().itertext())
    assert "live: up to 36.0 MiB" in timeline and "user" in timeline


def test_ten_million_events_make_a_small_page_that_has_every_step(show, tmp_path):
    page = show(generated(tmp_path / "run", steps=5000))
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    assert [bytes_at(page, f"step:{step}") for step in (1, 3777, 5000)] == [4096, 3777 * 4096, 5000 * 4096]
