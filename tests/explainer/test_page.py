"""The layout, the still pictures, and the page as a real browser runs it."""

import html
import itertools
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from common import T
from samples.graphs import Block, random_program

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.explainer import drawing, page
from tinygrad_lr.explainer.formula import explain_formula
from tinygrad_lr.explainer.layout import Layout

HOSTILE = '</script><img src=x onerror="window.ran=1"><!-- {{page.js}} \\" & \x07'


@pytest.fixture
def browse(tmp_path):
    """Open a page, run the body of an async function in it, and return what that returns."""
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if browser is None:
        pytest.skip("needs Chromium on PATH")

    def run(text, script, width=1200):
        probe = f"""<script>
            const press = (key) => dispatchEvent(new KeyboardEvent("keydown", {{key}}));
            const all = (selector) => [...document.querySelectorAll(selector)];
            const text = (selector) => all(selector).map((element) => element.textContent);
            const click = (element) => element.dispatchEvent(new MouseEvent("click"));
            (async () => {{ {script} }})().catch((error) => `${{error.stack}}`).then((result) =>
                document.body.replaceChildren(JSON.stringify(result)));
        </script>"""
        (tmp_path / "page.html").write_text(text + probe, "utf-8")
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
        flags += " --disable-background-networking --disable-component-update"
        flags += f" --virtual-time-budget=60000 --window-size={width},800"
        flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        place = [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "page.html").as_uri()]
        done = subprocess.run([browser, *flags.split(), *place], capture_output=True, timeout=90)
        return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode())[1]))

    return run


def reused(x):
    h = x * 3
    loss = h * h + h
    return loss


@pytest.mark.cpu_only("it is about the browser")
def test_stepping_playing_and_scrubbing(browse):
    seen = browse(
        tl.explain(reused, T(2.0)).html(),
        """
        const look = () =>
          [text(".kicker")[0], text(".current .name")[0] ?? null, text(".box .grad").join("|")];
        const walk = [];
        for (let i = 0; i < 9; i++) { walk.push(look()); press("ArrowRight"); }
        $("scrub").value = 6; $("scrub").dispatchEvent(new Event("input"));
        const scrubbed = { look: look(), formulas: text(".formula"),
          line: text(".source code"), rule: text("pre")[0] };
        $("previous").click();
        const back = look()[0];
        click(all(".box.leaf")[0]);
        const leaf = text("#detail")[0];
        press("Home"); press(" ");
        const playing = text("#play")[0];
        await new Promise((resolve) => setTimeout(resolve, 20000));
        const paper = () => getComputedStyle(document.body).backgroundColor, light = paper();
        $("theme").click();
        return { walk, scrubbed, back, leaf,
          played: [playing, text("#play")[0], look()[0]], papers: [light, paper()] };
        """,
    )
    assert seen["walk"] == [
        ["Start", None, "|||"],
        ["Forward · op 1 of 3", "h = x * 3", "|||"],
        ["Forward · op 2 of 3", "v1 = h * h", "|||"],
        ["Forward · op 3 of 3", "loss = v1 + h", "|||"],
        ["Backward · start", "loss = v1 + h", "|||∇ 1"],
        ["Backward · step 1 of 3", "loss = v1 + h", "|∇ 1|∇ 1|∇ 1"],
        ["Backward · step 2 of 3", "v1 = h * h", "|∇ 13|∇ 1|∇ 1"],
        ["Backward · step 3 of 3", "h = x * 3", "∇ 39|∇ 13|∇ 1|∇ 1"],
        ["Done", None, "∇ 39|∇ 13|∇ 1|∇ 1"],
    ]
    scrubbed = seen["scrubbed"]
    assert scrubbed["look"] == seen["walk"][6] and seen["back"] == seen["walk"][5][0]
    assert scrubbed["formulas"][-2:] == ["share=grad * h=1 * 6=6", "so far=7 + 6=13"]
    assert scrubbed["line"] == ["loss = h * h + h"] and "return grad * other" in scrubbed["rule"]
    assert "with respect to x: 39" in seen["leaf"]
    assert seen["played"] == ["Pause", "Play", "Done"]
    assert seen["papers"][0] != seen["papers"][1]


@pytest.mark.cpu_only("it is about the browser")
def test_modules_and_arrays_in_a_narrow_window(browse):
    model, x = nn.Sequential(Block(), Block(), Block()), tl.randn(30, 4)
    seen = browse(
        tl.explain(lambda: model(x).square().mean()).html(),
        """
        const overlaps = () => {
          const boxes = all(".box").map((box) => box.getBoundingClientRect());
          return boxes.some((a, i) => boxes.slice(i + 1).some((b) =>
            a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
        };
        const views = [], look = () => views.push([text(".box .name"), overlaps()]);
        look(); $("collapse").click(); look();
        click(all(".box.module")[0]); click(all(".box.module")[1]); look();
        $("expand").click(); look();
        click(all(".frame text").find((label) => label.textContent.includes("model.2 (Block)")));
        look();
        const kinds = new Set();
        let spills = false;
        for (let i = 0; i < +$("scrub").max; i++) {
          press("ArrowRight");
          for (const kind of ["cells", "heat", "histogram"])
            if (all("." + kind).length) kinds.add(kind);
          spills ||= [document.documentElement, all("aside")[0]]
            .some((e) => e.scrollWidth > e.clientWidth);
        }
        const stacked = all("aside")[0].offsetTop >= $("stage").offsetTop + $("stage").offsetHeight;
        return { views, kinds: [...kinds].sort(), spills, stacked, layers: text("#plot .name") };
        """,
        width=500,
    )
    first, collapsed, opened, expanded, last_closed = (names for names, _ in seen["views"])
    assert not any(overlaps for _, overlaps in seen["views"])
    assert len(collapsed) < len(first) <= 40 < len(expanded)
    assert collapsed[:2] == ["x", "▸ model.0 (Block)"]
    assert len(opened) > len(collapsed) and expanded.count("weight") == 9
    assert last_closed.count("weight") == 6 and "▸ model.2 (Block)" in last_closed
    assert seen["kinds"] == ["cells", "heat", "histogram"]
    assert seen["stacked"] and not seen["spills"]
    assert len(seen["layers"]) == 9 and seen["layers"][0] == "model.0.norm (LayerNorm)"


def hostile_story():
    table, holder = {HOSTILE: T(2.0)}, nn.Module()
    setattr(holder, HOSTILE, nn.Parameter(tl.tensor(float("nan"))))
    return tl.explain(table[HOSTILE] * getattr(holder, HOSTILE))  # </script><b>bold</b>


@pytest.mark.cpu_only("it is about the browser")
def test_names_and_source_lines_stay_text_inline_too(browse):
    story = hostile_story()
    inline = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', story._repr_html_())
    assert html.unescape(inline[1]) == story.html()
    assert not re.search(r"https?:|<link|<script src|@import", story.html())
    seen = browse(
        story.html(),
        """
        let shown = "", intruders = 0;
        const look = () => { shown += text("#detail"); intruders += all("img, #detail b").length; };
        for (let i = 0; i < 3; i++) { look(); press("ArrowRight"); }
        for (const leaf of all(".box.leaf")) { click(leaf); look(); }
        return { shown, intruders, ran: window.ran ?? 0 };
        """,
    )
    assert HOSTILE in seen["shown"] and "# </script><b>bold</b>" in seen["shown"]
    assert (seen["intruders"], seen["ran"]) == (0, 0)


def test_names_stay_text_in_svg_and_dot(tmp_path):
    story = hostile_story()
    story.save(tmp_path / "a.svg"), story.save(tmp_path / "a.dot")
    tags = {element.tag.split("}")[1] for element in ElementTree.parse(tmp_path / "a.svg").iter()}
    assert tags == {"svg", "title", "style", "marker", "path", "rect", "text"}
    bare = re.sub(r'"(\\.|[^"\\])*"', "", (tmp_path / "a.dot").read_text("utf-8"))
    assert "script" not in bare and '"' not in bare and bare.count("->") == 2
    with pytest.raises(ValueError, match=r"\.html, \.svg or \.dot"):
        story.save(tmp_path / "a.png")
    assert not (tmp_path / "a.png").exists()


def test_the_pictures_show_values_gradients_and_slopes():
    story = explain_formula("w * x", ["w=2", "x=3"])
    texts = [e.text for e in ElementTree.fromstring(story.svg()).iter() if e.tag.endswith("}text")]
    assert texts[:3] == ["w", "value 2", "grad 3"] and texts[-2:] == ["× 3", "× 2"]
    assert 'n0 [label="w\\nvalue 2\\ngrad 3"]' in story.dot()
    assert 'n0 -> n2 [label="× 3"]' in story.dot()


def chain(w, x, length):
    for _ in range(length // 2):
        x = (x * w).tanh()
    return x.sum()


def test_large_pages_stay_small():
    long = tl.explain(chain, T([1.1] * 64), tl.randn(16, 64), 2000)
    model = nn.Sequential(nn.Linear(1000, 1000), nn.ReLU(), nn.Linear(1000, 1))
    wide = tl.explain(model(tl.randn(8, 1000)).sum())
    for story in (long, wide):
        text = story.html()
        assert len(text.encode()) < 5e6 and "This is a summary" not in text


@pytest.mark.cpu_only("it is about the browser")
def test_past_the_limit_it_summarises_and_says_so(browse, monkeypatch):
    for module in (page, drawing):
        monkeypatch.setattr(module, "MOST_BOXES", 50)
    w, x = T(1.1), T(0.5)
    story = tl.explain(chain, w, x, 200)
    assert "the last 50 of 203 values" in story.svg()
    script = """
        for (let i = 0; i < +$("scrub").max; i++) $("next").click();
        return [all(".box").length, text("#plot .name"), text(".kicker")[0], text("footer")[0]];
    """
    *seen, note = browse(story.html(), script)
    assert seen == [50, ["x", "w"], "Done"] and "last 50 of 203 values" in note


def crossings(layout):
    spots = itertools.chain(*layout.trunks.values())
    links = [(upper, lower) for upper in spots for lower in upper.below]
    pairs = itertools.combinations(links, 2)
    return sum(a.row == c.row and (a.x - c.x) * (b.x - d.x) < -1e-9 for (a, b), (c, d) in pairs)


@pytest.mark.parametrize("seed", range(10))
def test_edges_point_down_and_nothing_overlaps(seed):
    story = tl.explain(random_program, seed, T([1.0]), T([2.0]), T([3.0]), T([4.0]))
    layout = Layout(story.values)
    for value in story.values:
        assert all(layout.trunks[x][0].row < layout.trunks[value][0].row for x in value.parents)
    spots = sorted(itertools.chain(*layout.trunks.values()), key=lambda spot: (spot.row, spot.x))
    for a, b in itertools.pairwise(spots):
        assert a.row != b.row or b.x - a.x >= (a.width + b.width) / 2 - 1e-9


def test_usual_graphs_have_no_crossings_and_modules_have_rows_of_their_own():
    model, x = nn.Sequential(Block(), Block()), tl.randn(3, 4)
    neuron = explain_formula("(tanh(w*x + b) - y)**2 + 0.1*w*w", ["w=1", "x=2", "b=3", "y=4"])
    for story in (neuron, tl.explain(lambda: model(x).sum()), tl.explain(model(x).sum())):
        layout = Layout(story.values)
        assert crossings(layout) == 0
        scopes = {(layout.trunks[value][0].row, layout.scopes[value]) for value in story.values}
        assert len(scopes) == layout.height
