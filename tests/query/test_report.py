import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import Episode

from support import lake_of

TRACES = """document.querySelector('.figure')._fullData
    .filter(trace => !trace.showlegend).map(trace => [trace.mode, [...trace.x], trace.marker?.symbol])"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a lake's report, which must load nothing and raise nothing."""
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", faults.append)
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
    )

    def opened(lake, **options):
        lake.report(tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_function("[...document.querySelectorAll('.figure')].every(f => f.querySelector('.main-svg'))")
        return page

    yield opened
    assert faults == []


def hover(page):
    point = page.locator(".figure .scatterlayer .point").first.bounding_box()
    page.mouse.move(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    return page.locator(".hovertext").first.text_content()


def test_fronts_and_the_selection_are_drawn_with_details(show, sample):
    best = sample.pareto(["return_energy", "return_comfort"], within=["building", "climate"])
    page = show(best, within=["building", "climate"])
    traces = page.evaluate(TRACES)
    on_lines = [x for mode, xs, _ in traces if mode == "lines" for x in xs]
    points = [pair for mode, xs, symbols in traces if mode == "markers" for pair in zip(xs, symbols, strict=True)]
    assert len(points) == 34 and page.locator(".figure").count() == 5
    assert (
        sorted(on_lines)
        == sorted(x for x, symbol in points if symbol == "circle")
        == sorted(best.episodes()["return_energy"])
    )
    assert "source: TrajectoryData_" in hover(page) and "repeated_actions" in page.content()


def test_keys_and_labels_stay_text(show, tmp_path):
    markup = '</script><img src=x onerror="throw 1"><b>%{x}&amp;'
    made = (
        Episode(
            [[n], [0]], [n, 1], {markup: [n, 1], "b": [-n, 0]}, obs_keys=[markup], labels={markup: markup + "ab"[n % 2]}
        )
        for n in range(4)
    )
    page = show(lake_of(tmp_path, *made))
    assert page.locator("img").count() == 0
    assert page.locator(".legendtext").first.text_content() == f"{markup}a" and f"{markup}: {markup}a" in hover(page)


def test_a_lake_without_rewards_or_plain_features(show, tmp_path):
    page = show(lake_of(tmp_path, Episode(np.zeros((3, 2, 2), np.uint8), [1, 2, 3])))
    assert "no rewards" in page.inner_text("body") and "Tensors are not drawn: obs_0" in page.inner_text("body")


def test_a_hundred_thousand_episodes_stay_small_and_say_that_they_are_sampled(show, tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 200_000)).astype(np.float32)
    fields = dict(zip(("obs", "actions", "rewards_a", "rewards_b"), values, strict=True))
    np.savez(
        tmp_path / "many.npz",
        **fields,
        dones=np.arange(200_000) % 2,
        policy=np.arange(200_000).astype("U1").reshape(-1, 2)[:, :1].repeat(2),
    )
    ingest(tmp_path / "many.npz", tmp_path / "lake")
    page = show(Lake(tmp_path / "lake").top_k(0.1, by="return_total"))
    assert (tmp_path / "report.html").stat().st_size < 10_000_000 and page.locator(".point").count() < 5000
    assert "of 100,000 episodes is drawn" in page.inner_text("body")


def test_buildings_get_panels_and_policies_are_compared_like_with_like(show, sample):
    page = show(sample)
    assert {"officesmall", "warehouse"} <= set(page.locator(".figure >> nth=0 >> .annotation-text").all_text_contents())
    section = page.locator("section", has_text="95% interval")
    expected = sample.compare("policy", baseline="rule_based", within=["building", "climate"])
    assert "minus that of rule_based, in the groups of building, climate" in section.inner_text()
    assert section.locator("td:nth-child(6)").all_inner_texts() == [f"{x:.6g}" for x in expected["difference"]]
    assert "minus that of noisy" in show(sample, baseline="noisy").inner_text("body")


def test_a_log_without_rewards_has_a_time_axis(show, tmp_path):
    log = Episode({"x": np.arange(72.0)}, np.arange(72.0))
    log.columns["time"], log.clock = np.datetime64("2031-03-01T00") + np.arange(72).astype("m8[h]"), "Europe/Berlin"
    axes = (
        show(lake_of(tmp_path, log))
        .locator("section", has_text="One episode")
        .locator("svg.main-svg")
        .all_text_contents()
    )
    assert "Mar 2" in "".join(axes) and "time (Europe/Berlin)" in "".join(axes) and "rewards" not in "".join(axes)
