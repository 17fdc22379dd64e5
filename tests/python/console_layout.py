"""Checks that the console can be read on screens of several sizes. Its argument is the strehl binary."""

import itertools
import sys

from browser import Loop, laptop
from playwright.sync_api import expect

SCREENS = [(1024, 768), (1080, 810), (1280, 720), (1920, 1080)]

# Gives each piece of text that passes the edge of the window, or of the header, footer or panel that it is in,
# and each panel's button that has been pushed out of it.
CUT_OFF = """() => {
    const [cut, walker] = [[], document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)];
    while (walker.nextNode()) {
        const [text, range] = [walker.currentNode, new Range()];
        range.selectNode(text);
        const { left, right, bottom, width } = range.getBoundingClientRect();
        if (!width || !text.data.trim()) continue;
        const holders = ["p", "header, footer", "section", "body"].map((name) => text.parentElement.closest(name));
        const boxes = holders.filter(Boolean).map((holder) => holder.getBoundingClientRect());
        const isOutside = (box) => left < box.left - 1 || right > box.right + 1 || bottom > box.bottom + 1;
        if (boxes.some(isOutside)) cut.push(text.data);
    }
    for (const button of document.querySelectorAll(".enlarge")) {
        const { right } = button.closest("section").getBoundingClientRect();
        if (button.getBoundingClientRect().right > right) cut.push(button.ariaLabel);
    }
    return cut;
}"""

# Keeps, on each canvas, the text and the box of every label that is on it.
NOTE_LABELS = """{
    const prototype = CanvasRenderingContext2D.prototype;
    const { clearRect, fillText } = prototype;
    prototype.clearRect = function (...area) {
        this.canvas.labels = [];
        clearRect.apply(this, area);
    };
    prototype.fillText = function (text, x, y) {
        const size = this.measureText(text);
        const corners = [
            { x: x - size.actualBoundingBoxLeft, y: y - size.actualBoundingBoxAscent },
            { x: x + size.actualBoundingBoxRight, y: y + size.actualBoundingBoxDescent },
        ].map((corner) => this.getTransform().transformPoint(corner));
        const span = (axis) => corners.map((corner) => corner[axis]).sort((a, b) => a - b);
        this.canvas.labels.push({ text, x: span("x"), y: span("y") });
        fillText.call(this, text, x, y);
    };
}"""

# Draws the latency of a loop with xao's deadline, for slowest frames from 100 µs to 1 s, and gives each one's labels.
# What a real run would draw depends on the machine.
LATENCIES = """async () => {
    const { Latency } = await import("./charts.js");
    const panel = new Latency();
    return Array.from({ length: 41 }, (_, step) => {
        const slowest = 100 * 10 ** (step / 10);
        const rows = () => [[step % 2 ? 20 : 100, 110, 10 ** (step / 5)], [slowest, 1.1 * slowest, 1]];
        const status = { counts: { offered: 1, on_time: 1 } };
        panel.show({ layout: { deadline_us: 500, paced: true }, picture: { latency: { rows }, status } });
        return [panel.canvas.labels, panel.canvas.width];
    });
}"""
TWO_PAINTS = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.evaluate(TWO_PAINTS)


def nothing_is_cut_off(page, screens):
    before = page.viewport_size
    for screen in screens:
        resize(page, *screen)
        cut = page.evaluate(CUT_OFF)
        assert cut == [], (screen, cut)
    resize(page, **before)


def collide(first, second):
    """Two labels on one line need a gap as well, or they read as one number."""
    is_one_line = all(abs(a - b) < 2 for a, b in zip(first["y"], second["y"]))
    gaps = {"x": 4 if is_one_line else 0, "y": 0}
    return all(
        first[axis][0] < second[axis][1] + gap
        and second[axis][0] < first[axis][1] + gap
        for axis, gap in gaps.items()
    )


def no_labels_collide(page):
    on_canvases = "all => all.map((canvas) => [canvas.labels, canvas.width])"
    for screen in SCREENS:
        resize(page, *screen)
        drawings = page.locator("canvas:visible").evaluate_all(on_canvases)
        for labels, width in drawings + page.evaluate(LATENCIES):
            assert len(labels) >= 4, (screen, labels)
            for label in labels:
                left, right = label["x"]
                assert left >= -1 and right <= width + 1, (screen, label)
            for pair in itertools.combinations(labels, 2):
                assert not collide(*pair), (screen, pair)


def an_enlarged_panel_can_be_shrunk(page):
    """Each is shrunk on another screen than it was enlarged on, as when a tablet is turned."""
    screens = itertools.cycle([(1080, 810), (810, 1080), (1024, 768)])
    panels = page.locator("section:visible")
    for name in ["camera", "mirror", "spectrum"]:
        resize(page, *next(screens))
        page.click(f"#{name} .enlarge")
        expect(panels).to_have_count(1)
        assert panels.bounding_box()["height"] > 0.7 * page.viewport_size["height"]
        resize(page, *next(screens))
        expect(page.locator(f"#{name} .enlarge")).to_be_in_viewport(ratio=1)
        page.click(f"#{name} .enlarge")
        expect(panels).to_have_count(8)


def the_counts_lie_in_one_strip(page):
    resize(page, 1024, 768)
    offered, median = (
        page.locator(name).bounding_box() for name in ["#offered", "#p50"]
    )
    assert offered["y"] == median["y"], (offered, median)


def main():
    expect.set_options(timeout=60_000)
    quick = ["--lockstep", "--engine", "cpu", "--set", "sim.spots=gaussian"]
    with Loop(sys.argv[1], "run", "--preset", "xao", *quick) as loop, laptop() as page:
        page.add_init_script(NOTE_LABELS)
        page.goto(loop.link)
        loop.ctl("poke", "1234", "-0.05")
        expect(page.locator("#poked")).to_contain_text("1234 poked")
        expect(page.locator("#strehl")).to_contain_text("Strehl")
        nothing_is_cut_off(page, SCREENS)
        the_counts_lie_in_one_strip(page)
        an_enlarged_panel_can_be_shrunk(page)
        no_labels_collide(page)


if __name__ == "__main__":
    main()
