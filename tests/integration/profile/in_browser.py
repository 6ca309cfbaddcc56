"""The page, in headless Chromium. `pytest -s` prints the times for half a million ranges."""

import statistics
import time

import pytest
import traces
from traces import AWKWARD_NAMES, GPU_TRACES, OARLOCK, python, run, unpacked

SAMPLE = traces.STORED / "trace-1.json"
# Counts what a frame fills, and times it up to its finished pixels.
FRAME = """() => {
    let fills = 0;
    context.fillRect = (...place) => (fills++, CanvasRenderingContext2D.prototype.fillRect.apply(context, place));
    const start = performance.now();
    draw();
    context.getImageData(0, 0, 1, 1);
    return [fills, performance.now() - start];
}"""


@pytest.fixture
def visit(browser):
    """Fails the test if the page raises, logs an error, opens a dialog or fetches anything."""
    events = []
    with browser.new_page(viewport={"width": 1250, "height": 800}, offline=True) as page:
        for kind in ("pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("console", lambda message: message.type != "error" or events.append(message))
        page.on("request", lambda request: request.is_navigation_request() or events.append(request))

        def open_page(path):
            page.goto(path.as_uri(), timeout=120_000)
            page.get_by_text("Showing").wait_for()
            return page

        yield open_page
    assert events == []


def record_page(folder, source):
    assert run(*OARLOCK, "profile", "-o", folder / "run.html", "--", *python(folder, source)).returncode == 0
    return folder / "run.html"


def column(page, index):
    return page.locator(f"tbody td:nth-child({index})").all_text_contents()


def point(page, share, line):
    box = page.locator("canvas").bounding_box()
    return box["x"] + share * box["width"], box["y"] + 24 + 20 * line + 10


def expect_view(page, text):
    page.get_by_text(f"Showing {text}", exact=True).wait_for()


def test_the_timeline_zooms_and_moves_and_the_table_sorts_and_finds(tmp_path, visit):
    run(*OARLOCK, "report", SAMPLE, "-o", tmp_path / "run.html")
    page = visit(tmp_path / "run.html")
    assert page.locator(".note").all_text_contents() == ["3 ranges and marks were dropped."]
    row = ["dot", "kernel", "2", "4.00 ms", "4.00 ms", "2.00 ms", "3.00 ms", "2.00", "50.0", "8x4", "T=16"]
    assert page.locator("tbody tr").nth(3).locator("td").all_text_contents() == row
    opacity = "([x, y]) => context.getImageData(x, y - canvas.getBoundingClientRect().top, 1, 1).data[3]"
    assert [page.evaluate(opacity, point(page, share, 3)) for share in (0.5, 0.7)] == [255, 0]

    page.mouse.move(*point(page, 0.5, 3))
    assert (
        page.locator("#tooltip").text_content() == "dot\n3.00 ms from 5.02 ms\ngrid 8x4\nT=16\n1.33 GB/s\n33.3 GFLOP/s"
    )
    page.mouse.dblclick(*point(page, 0.5, 3))
    expect_view(page, "3.60 ms from 4.72 ms")
    page.mouse.down()
    page.mouse.move(*point(page, 0.3, 3))
    page.mouse.up()
    expect_view(page, "3.60 ms from 5.44 ms")
    page.keyboard.press("0")
    expect_view(page, "12.5 ms from 0 ns")
    page.mouse.move(*point(page, 0.4, 3))
    page.mouse.wheel(0, -300)
    expect_view(page, "4.60 ms from 3.16 ms")

    page.get_by_role("cell", name="compile dot").click()
    expect_view(page, "600 µs from 150 µs")
    page.get_by_role("button", name="self").click()
    assert column(page, 1)[:3] == ["request", "dot", "step"]
    page.get_by_label("Find ranges").fill("t=16")
    assert column(page, 1) == ["dot", "trial dot"]


def test_a_range_leads_to_its_kernels_and_a_kernel_to_its_ranges(tmp_path, visit):
    run(*OARLOCK, "report", GPU_TRACES[0], "-o", tmp_path / "run.html")
    page = visit(tmp_path / "run.html")
    usage = "GPU 0 ran 4 kernels and 1 copy over 9.00 ms, and was idle for 29% of that."
    assert page.locator(".usage").text_content() == usage
    add = "vectorized_elementwise_kernel<CUDAFunctor_add<float>>"
    ranked = [("step *", "7.50 ms"), ("dot", "4.00 ms"), ("forward", "3.00 ms"), (add, "2.50 ms")]
    assert list(zip(column(page, 1), column(page, 4), strict=True))[:4] == ranked
    links, lit = page.locator("#links"), "lines.map((line) => line.found?.starts.length ?? null)"

    # Lines 0 to 4 are the two streams, and the main thread's ranges start at line 6.
    page.mouse.click(*point(page, 0.1, 7))
    assert links.text_content() == "forward launched 2 kernels, 3.00 ms on the GPU"
    assert page.evaluate(lit)[:11] == [0, 2, 0, 0, 0, 0, 0, 1, 2, 2, 1]
    links.get_by_role("button", name="launched 2 kernels").click()
    expect_view(page, "3.60 ms from 700 µs")
    page.mouse.move(*point(page, 0.8, 1))
    assert page.locator("#tooltip").text_content().startswith(f"{add}\n1.00 ms")
    assert "void at::native::vectorized_elementwise_kernel<4," in page.locator("#tooltip").text_content()
    page.mouse.click(*point(page, 0.8, 1))
    assert links.get_by_role("button").all_text_contents() == [add, "step 3", "forward", "aten::add", "cuLaunchKernel"]
    links.get_by_role("button", name="step 3").click()
    expect_view(page, "4.80 ms from 0 ns")
    assert links.text_content() == "step 3 launched 2 kernels and 1 copy, 4.00 ms on the GPU"
    assert page.evaluate(lit)[-2:] == [1, 1], "autograd's thread works for that range"

    page.keyboard.press("0")
    page.mouse.click(*point(page, 0.35, 4))
    assert links.get_by_role("button").all_text_contents()[1:4] == ["step 3", "backward", "AddBackward0"]
    page.mouse.click(*point(page, 0.6, 1))
    assert links.is_hidden() and set(page.evaluate(lit)) == {None}
    page.get_by_label("Find ranges").fill("std::array")
    assert column(page, 1) == [add]


@pytest.mark.parametrize("stored", GPU_TRACES, ids=lambda path: path.name)
def test_the_page_links_all_work_as_its_trace_does(tmp_path, visit, stored):
    trace = unpacked(stored, tmp_path)
    run(*OARLOCK, "report", trace.path, "-o", tmp_path / "run.html")
    paths = visit(tmp_path / "run.html").evaluate(
        """streamLines.flatMap((line) => Array.from(line.spans.starts, (_, index) => rangesAround({ line, index })
            .filter((range) => range.line.group === line.calls[2 * index])
            .map((range) => nameOf(range.line.spans, range.index)).join(" > ")))"""
    )
    assert paths and sorted(paths) == sorted(path for path, *_ in trace.launches())


def test_names_stay_text(tmp_path, visit):
    source = f"import time\nfor name in {AWKWARD_NAMES!r}:\n    with nvtx.range(name): time.sleep(0.01)"
    page = visit(record_page(tmp_path, source))
    assert sorted(column(page, 1)) == sorted(AWKWARD_NAMES)
    for name in AWKWARD_NAMES:
        page.get_by_role("cell", name=name, exact=True).click()
        page.mouse.move(*point(page, 0.5, 1))
        assert page.locator("#tooltip").text_content().startswith(f"{name}\n")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_an_empty_trace_says_so(tmp_path, visit):
    assert visit(record_page(tmp_path, "")).locator("#headline").text_content() == "No range was recorded."


def test_a_frame_of_half_a_million_ranges_costs_only_its_pixels(tmp_path, visit):
    source = """
        for step in range(100_000):
            nvtx.range_push(f"step {step}")
            for phase in ("forward", "backward"):
                nvtx.range_push(phase), nvtx.range_push("layer"), nvtx.range_pop(), nvtx.range_pop()
            nvtx.range_pop()
    """
    path = record_page(tmp_path, source)
    start = time.perf_counter()
    page = visit(path)
    opening = time.perf_counter() - start
    assert page.locator("#headline").text_content().startswith("500000 ranges")
    assert dict(zip(column(page, 1), column(page, 3), strict=True))["step *"] == "100000"
    frames = []
    for _ in range(18):
        frames.append(page.evaluate(FRAME))
        page.get_by_label("Zoom in").click()
    fills, times = zip(*frames, strict=True)
    assert 1250 < max(fills) < 3 * 1250 + 50
    page.get_by_label("Find ranges").fill("step 99999")
    assert page.evaluate("lines.map((line) => line.found.starts.length)") == [0, 1, 0, 0]
    assert page.evaluate(
        "Array.from(lines[1].spans.starts).every((_, at) => nameOf(lines[1].spans, at) === `step ${at}`)"
    )
    print(f"\n{path.stat().st_size / 1e6:.1f} MB, open in {opening:.2f} s; ", end="")
    print(f"a frame takes {statistics.median(times):.1f} ms, and at most {max(times):.1f} ms")
