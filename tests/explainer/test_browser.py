"""The page of a story, as real browsers run it."""

import html
import math
import re

import pytest
from common import T
from samples.graphs import HOSTILE, Block, chain, hostile_story

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.explainer import drawing, page
from tinygrad_lr.explainer.formula import explain_formula

pytestmark = pytest.mark.cpu_only("it is about the browser")

PHONE, LAPTOP, PROJECTOR = (360, 740), (1280, 720), (1920, 1080)
SMALLEST_TEXT = {PHONE: 12, LAPTOP: 12, PROJECTOR: 18}


def reused(x):
    h = x * 3
    loss = h * h + h
    return loss


def classifier():
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    x, y = tl.randn(4, 3), tl.tensor([0, 1, 1, 0])
    return tl.explain(lambda: nn.functional.cross_entropy(model(x), y) * 1e-9)


def awkward():
    """Long numbers, shapes and names, and a name that starts as "null" does."""
    첫번째_은닉층의_가중치_행렬입니다, nullable = T(-0.00001234), tl.randn(12, 64, 14, 16) * 1e-12
    return tl.explain(lambda: (첫번째_은닉층의_가중치_행렬입니다 * -123456 * nullable).sum())


def test_stepping_playing_and_scrubbing(browse):
    tab = browse(tl.explain(reused, T(2.0)).html())
    look = """[text(".kicker")[0], text(".current .name")[0] ?? null,
        text(".box .grad").join("|")]"""
    walk = []
    for _ in range(9):
        walk.append(tab.evaluate(look))
        tab.keyboard.press("ArrowRight")
    assert walk == [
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
    tab.fill("#scrub", "6")
    assert tab.evaluate(look) == walk[6]
    assert tab.evaluate("text('.formula')")[-2:] == ["share=grad * h=1 * 6=6", "so far=7 + 6=13"]
    assert tab.text_content(".source code") == "loss = h * h + h"
    assert "return grad * other" in tab.text_content("pre")
    tab.click("#previous")
    assert tab.evaluate(look) == walk[5]
    tab.click(".box.leaf")
    assert "with respect to x: 39" in tab.text_content("#detail")
    tab.clock.install()
    tab.keyboard.press("Home"), tab.keyboard.press(" ")
    assert tab.text_content("#play") == "Pause"
    tab.clock.run_for(20_000)
    assert (tab.text_content("#play"), tab.evaluate(look)) == ("Play", walk[8])
    light = tab.evaluate(paper := "getComputedStyle(document.body).backgroundColor")
    tab.click("#theme")
    assert tab.evaluate(paper) != light


@pytest.mark.parametrize("size", SMALLEST_TEXT)
def test_nothing_is_cut_off_or_small(browse, size):
    for story in (classifier(), awkward()):
        tab = browse(story.html(), size)
        assert tab.evaluate(f"inEveryFrame(() => illegible({SMALLEST_TEXT[size]})).flat()") == []
    assert {"-1.234e-05", "[12×64×14×16]"} <= set(tab.evaluate("text('.box .value')"))


def test_the_probe_notices_what_is_cut_off(browse):
    tab = browse(classifier().html(), PHONE, "#11")
    tab.add_style_tag(content=".cells { flex-wrap: nowrap } .kicker { font-size: 9px }")
    found = {problem.split(":")[0] for problem in tab.evaluate("illegible(12)")}
    assert found == {"cut", "9px", "scrolls sideways"}


def test_firefox_shows_the_same(firefox, browse):
    for story, size in [(classifier(), (500, 800)), (awkward(), LAPTOP)]:
        probe = "inEveryFrame(() => [text('#detail')[0], ...illegible(12)])"
        assert firefox(story.html(), size, probe) == browse(story.html(), size).evaluate(probe)
    page, probe = dead_run().html(), "[text('main')[0], ...illegible(12)]"
    assert firefox(page, LAPTOP, probe) == browse(page, LAPTOP).evaluate(probe)


def test_wide_letters_fit_their_boxes_in_svg(browse):
    tab = browse(awkward().svg())
    spills = """all("text.name").filter((name) =>
        name.getBBox().width > name.previousElementSibling.getBBox().width).length"""
    assert "은닉층" in tab.text_content("svg") and tab.evaluate(spills) == 0


def test_the_keyboard_reaches_everything_in_order_and_swallows_nothing(browse):
    tab = browse(explain_formula("w * x", ["w=2", "x=3"]).html())
    tab.evaluate("""window.swallowed = [];
        addEventListener("keydown", (e) => e.defaultPrevented && swallowed.push(e.key))""")
    order = []
    for _ in range(13):
        tab.keyboard.press("Tab")
        order.append(tab.evaluate("document.activeElement.id || document.activeElement.ariaLabel"))
    controls = "previous play next scrub forward backward theme zoom-out zoom-in"
    assert order == [*controls.split(), "w", "x", "output = w * x", None]
    tab.focus(".box.leaf")
    for key in ("F5", "Control+f", "Control+b", "Enter"):
        tab.keyboard.press(key)
    assert tab.evaluate("swallowed") == [] and "respect to w: 3" in tab.text_content("#detail")


def test_on_a_phone_a_step_opens_at_its_top(browse):
    tab = browse(classifier().html(), PHONE, "#9")
    assert tab.evaluate("$('panel').scrollTop = 200, $('panel').scrollTop") == 200
    tab.click("#next")
    assert tab.evaluate("$('panel').scrollTop") == 0


def test_the_address_is_a_link_to_the_step(browse):
    tab = browse(tl.explain(reused, T(2.0)).html(), address="#7.5")
    assert tab.text_content(".kicker") == "Backward · step 3 of 3"
    tab.click("#previous")
    assert tab.evaluate("location.hash") == "#6"
    tab.click(".box.leaf")
    assert tab.evaluate("location.hash") == "#6/x"
    tab.reload()
    assert tab.text_content(".kicker") == "Leaf"
    for address, kicker in [("2", "Forward · op 2 of 3"), ("nonsense", "Start"), ("99", "Done")]:
        tab.evaluate(f"location.hash = '{address}'")
        tab.wait_for_selector(f".kicker:text-is('{kicker}')")


def test_the_rows_of_a_bias_stand_above_their_sum(browse):
    story = classifier()
    tab = browse(story.html())
    tab.keyboard.press("b"), tab.click(".box.op >> nth=0")
    assert "added to each of the 4 rows, so their gradients are summed" in tab.inner_text("#detail")
    columns = tab.evaluate("""all(".column:has(.sum)").map((column) =>
        [...column.querySelectorAll("span")].map((cell) => +cell.textContent))""")
    assert [len(column) for column in columns] == [5] * 8
    expected = story["model.0.bias"].grad.tolist()
    assert [column[4] for column in columns] == pytest.approx(expected, rel=1e-3)
    assert [sum(column[:4]) for column in columns] == pytest.approx(expected, abs=1e-13)


class Stack(nn.Module):
    def __init__(self, layers):
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu()
        return x.sum()


def test_modules_collapse_and_expand(browse):
    model, x = nn.Sequential(Block(), Block(), Block()), tl.randn(30, 4)
    tab = browse(tl.explain(lambda: model(x).square().mean()).html(), PHONE)

    def names(action="0"):
        tab.evaluate(action)
        assert not tab.evaluate("overlapping(all('.box'))")
        return tab.evaluate("text('.box .name')")

    first, collapsed = names(), names("$('collapse').click()")
    opened = names("click(all('.box.module')[0]), click(all('.box.module')[1])")
    expanded = names("$('expand').click()")
    last = names("click(all('.frame text').find((x) => x.textContent.includes('model.2 (Block)')))")
    assert len(collapsed) < len(first) <= 40 < len(expanded)
    assert collapsed[:2] == ["x", "▸ model.0 (Block)"]
    assert len(opened) > len(collapsed) and expanded.count("weight") == 9
    assert last.count("weight") == 6 and "▸ model.2 (Block)" in last
    kinds = "inEveryFrame(() => all('.cells, .heat, .histogram').map((x) => x.classList[0])).flat()"
    assert set(tab.evaluate(kinds)) == {"cells", "heat", "histogram"}


@pytest.mark.parametrize("watched", [False, True])
def test_a_module_list_collapses(browse, watched):
    model, x = Stack(nn.Linear(2, 2) for _ in range(12)), tl.randn(3, 2)
    tab = browse((tl.explain(model, x) if watched else tl.explain(model(x))).html())
    tab.click("#collapse")
    assert tab.evaluate("text('.box .name')")[:2] == ["x", "▸ layers"]
    assert tab.locator(".box").count() == 4


def test_a_large_model_stays_legible_and_is_searched_by_name(browse):
    model, x = Stack(Block() for _ in range(11)), tl.randn(3, 4)
    tab = browse(tl.explain(model, x).html(), LAPTOP)
    assert len(set(tab.evaluate("text('#plot .name')"))) == 33
    tab.click("#search"), tab.keyboard.type("10.layers.2.b\n")
    assert "with respect to layers.10.layers.2.bias" in tab.text_content("#detail")
    assert tab.text_content(".picked .name") == "bias"
    tab.click("#expand")
    assert tab.evaluate("illegible(12)") == []


def root(w):
    root = (w - 2).sqrt()
    return (root + 1).sum()


@pytest.mark.parametrize(
    ("model", "value", "summary", "kicker", "cause"),
    [
        (root, [1.0] * 99, "`output` is NaN", "Forward", "NaN first appears in root = sqrt"),
        (lambda w: w.log().sum(), -1.0, "`output` is NaN", "Forward", "Keep its input positive"),
        (root, 2.0, "gradient of `w` holds infinity", "Backward", "infinity first appears in step"),
    ],
)
def test_the_first_screen_leads_to_a_nan(browse, model, value, summary, kicker, cause):
    tab = browse(tl.explain(model, T(value)).html(), PHONE)
    assert summary.replace("`", "") in tab.inner_text("#alarm")
    tab.click("#alarm button")
    assert tab.text_content(".kicker").startswith(kicker) and tab.is_visible(".current.marked")
    assert cause in tab.text_content(".card.alarm") and "rms 0" not in tab.text_content("#detail")
    assert tab.evaluate("illegible(12)") == []


def test_matrices_hooks_and_many_inputs(browse):
    def model(w, scalars):
        h = w * 2
        h.register_hook(lambda grad: grad * 10)
        return h.sum() + tl.stack(scalars).sum()

    story = tl.explain(model, T([[[1.0] * 4] * 3] * 2), [T(math.pi) for _ in range(70)])
    tab = browse(story.html())
    frames = tab.evaluate("inEveryFrame(() => [text('#detail')[0], text('.cells')])")
    assert not any("more than once" in text for text, _ in frames) and tab.is_hidden("#alarm")
    [(text, matrices)] = [frame for frame in frames if frame[0].startswith("Backward · hook")]
    before, after = ("".join(f"col {j}{cell * 3}" for j in range(4)) for cell in ("1", "10"))
    assert matrices == [before, before, after, after] and "[1]" in text
    assert "A hook changes grad[h] from shape (2, 3, 4), all 1 to" in str(story)


def test_all_outputs_of_an_op_are_in_its_step(browse):
    lstm, x = nn.LSTMCell(2, 2), tl.randn(3, 2)
    tab = browse(tl.explain(lambda: tl.mul(*lstm(x)).sum()).html())
    frames = tab.evaluate("inEveryFrame(() => [text('.box.current').length, text('#detail')[0]])")
    [text] = [text for lit, text in frames if lit == 2]
    assert "grad[0] = ∂output/∂" in text and "grad[1] = ∂output/∂" in text


def test_names_and_source_lines_stay_text_inline_too(browse):
    story = hostile_story()
    inline = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', story._repr_html_())
    assert html.unescape(inline[1]) == story.html()
    assert not re.search(r"https?:|<link|<script src|@import", story.html())
    frame = browse(story._repr_html_()).frames[1]
    look = "() => [text('#detail')[0], all('img, #detail b').length + (window.ran ?? 0)]"
    seen = frame.evaluate(f"inEveryFrame({look})")
    seen += frame.evaluate(f"all('.box.leaf').map((leaf) => (click(leaf), ({look})()))")
    shown = "".join(text for text, _ in seen)
    assert HOSTILE in shown and "# </script><b>bold</b>" in shown
    assert not any(intruders for _, intruders in seen)


def test_past_the_limit_it_summarises_and_says_so(browse, monkeypatch):
    for module in (page, drawing):
        monkeypatch.setattr(module, "MOST_BOXES", 50)
    w, x = T(1.1), T(0.5)
    story = tl.explain(chain, w, x, 200)
    assert "the last 50 of 203 values" in story.svg()
    tab = browse(story.html())
    assert tab.evaluate("inEveryFrame(() => text('.kicker')[0])")[-1] == "Done"
    assert tab.evaluate("[all('.box').length, text('#plot .name')]") == [50, ["x", "w"]]
    assert "last 50 of 203 values" in tab.text_content("footer")


def dead_run():
    model = nn.Module()
    setattr(model, HOSTILE, nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2)))
    layers, optimizer = getattr(model, HOSTILE), tl.optim.SGD(model.parameters(), 0.1)
    layers[0].bias.data[1:] = -9
    with tl.watch(model) as run:
        for _ in range(30):
            optimizer.zero_grad()
            nn.functional.mse_loss(layers(tl.randn(16, 3)), tl.randn(16, 2)).backward()
            optimizer.step()
    return run


@pytest.mark.parametrize("size", [PHONE, PROJECTOR])
def test_a_run_shows_its_findings_over_its_plots(browse, size):
    tab = browse(dead_run().html(), size)
    assert tab.text_content("#findings .kicker") == "1 · dead-units"
    assert HOSTILE in tab.text_content("#findings h2") and tab.locator("img").count() == 0
    lines = "all('.chart').map((chart) => chart.querySelectorAll('[data-line]').length)"
    assert tab.evaluate(lines) == [1, 2, 2, 2]
    assert tab.evaluate(f"illegible({SMALLEST_TEXT[size]})") == []
    tab.click(".legend button")
    assert tab.locator(".aside").count() == 3


@pytest.mark.parametrize("inline", [False, True])
def test_one_key_leads_from_a_finding_to_its_op(browse, inline):
    run = dead_run()
    tab = browse(run._repr_html_() if inline else run.html())
    outer = tab.frame_locator("iframe") if inline else tab
    outer.locator("#findings button").press("Enter")
    story = outer.frame_locator("#pass iframe")
    assert " = relu(" in story.locator("h2").text_content()
    assert story.locator(".kicker").text_content() == "Backward · step 3 of 4"
    assert outer.locator("#which").text_content() == f"Step {run.findings[0].step}"
    outer.locator("#pass button").press("Enter")
    outer.locator("#pass").wait_for(state="hidden")
