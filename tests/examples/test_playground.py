"""The playground, in a real browser.

Building it needs the network, so these use a site that is already built:

    python examples/playground/build.py site
    pytest tests/examples/test_playground.py --playground=site

They share one tab, since Python takes seconds to start in it.
"""

import base64
import contextlib
import functools
import http.server
import re
import runpy
import threading
import time
import zlib

import pytest
from common import ROOT

pytestmark = pytest.mark.cpu_only("it is about the browser")

EXAMPLES = ROOT / "examples"
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 360, "height": 740}
MARKUP = '<img src=x onerror="top.hacked=1"></pre></script><b>bold</b>'
NOTE_PROGRESS = """shares = []; new MutationObserver(() => {
    const bar = document.querySelector("progress:not([hidden])");
    if (bar) shares.push(bar.position);
}).observe(document, {subtree: true, attributeFilter: ["value"]})"""


@contextlib.contextmanager
def serving(folder):
    """A file server that knows none of the newer types. Yields its address, and its log."""
    log = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        extensions_map = dict.fromkeys([".wasm", ".mjs", ".whl"], "application/octet-stream")

        def log_request(self, code, size=None):
            log.append((self.path, code))

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", log
        server.shutdown()


@pytest.fixture(scope="module")
def site(request):
    return request.config.getoption("playground") or pytest.skip("needs --playground FOLDER")


@pytest.fixture(scope="module")
def home(site):
    with serving(site.resolve().parent) as (address, _):  # under a path, as on GitHub Pages
        yield f"{address}/{site.resolve().name}/"


@pytest.fixture(scope="module")
def shared_tab(home, chromium):
    context, errors, fetched = chromium.new_context(viewport=LAPTOP), [], []
    context.set_default_timeout(120_000)
    context.on("response", lambda response: fetched.append(response.url))
    tab = context.new_page()
    tab.on("pageerror", lambda error: errors.append(error.stack))
    tab.add_init_script(NOTE_PROGRESS)
    tab.goto(home)
    yield tab
    context.close()
    assert errors == []
    assert any(url.endswith(".wasm") for url in fetched)
    assert [url for url in fetched if not url.startswith((home, "blob:", "data:"))] == []


@pytest.fixture
def tab(shared_tab):
    yield shared_tab
    shared_tab.set_viewport_size(LAPTOP)
    shared_tab.evaluate("localStorage.clear()")


def packed(source):
    return base64.urlsafe_b64encode(zlib.compress(source.encode())).decode().rstrip("=")


def visit(tab, address):
    """Follow a link within the page, from wherever it is."""
    for each in ["abalone.py/" + packed("pass"), address]:
        tab.evaluate("address => location.hash = address", each)
        tab.wait_for_function("address => menu.value == address", arg=each)


def result(tab):
    tab.wait_for_selector("#stop:disabled", state="attached")
    return tab.text_content("#output")


def run(tab, source, name="program.py"):
    visit(tab, f"{name}/{packed(source)}")
    tab.click("#run")
    return result(tab)


def rewrite(tab, text):
    tab.click(".cm-content")
    tab.keyboard.press("Control+a")
    tab.keyboard.insert_text(text)


def code(tab):
    return "\n".join(tab.locator(".cm-line").all_text_contents())


def picture(tab):
    """The page in the frame, once its script has run: that fills in the title."""
    frame = tab.frame_locator("#frame iframe")
    frame.locator("h1:not(:empty)").wait_for()
    return frame


def click_in_picture(tab, selector):
    """Chromium gives the mouse to the outer page until a new sandboxed frame is on screen."""
    target, deadline = picture(tab).locator(selector), time.monotonic() + 60
    while not target.evaluate("element => element.matches(':hover')"):
        assert time.monotonic() < deadline, f"the mouse never reached {selector}"
        target.hover()
    target.click()


def problem(tab):
    return tab.text_content(".at-fault").strip(), tab.text_content(".problem")


def test_it_loads_with_progress_and_opens_on_a_pass_to_step_through(tab):
    tab.wait_for_selector("#frame iframe")
    assert result(tab).startswith("The gradient of loss with respect to w: 12.")
    shares = [share for share in tab.evaluate("shares") if share >= 0]
    assert shares == sorted(shares) and any(0.05 < share < 0.95 for share in shares)
    assert tab.is_hidden("#progress")
    click_in_picture(tab, "#backward")
    click_in_picture(tab, "#next")
    assert picture(tab).locator(".current .name").text_content() == "loss = error ** 2"


def test_the_site_is_small_and_credits_its_parts(site):
    assert sum(path.stat().st_size for path in site.iterdir()) <= 25e6
    assert "Marijn Haverbeke" in (site / "licences.txt").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "printed", "title"),
    [
        ("training_run.py", "Nothing was found in 500", "Nothing was found"),
        ("linear_regression.py", "lr 0.525 descends", "The backward pass"),
        ("abalone.py", "bias 4.16894769", "The backward pass of loss"),
        ("custom_op.py", "pseudo_huber passed on", "The backward pass"),
    ],
)
def test_an_example_from_the_menu(tab, name, printed, title):
    tab.select_option("#menu", name)
    tab.wait_for_selector("#frame:empty", state="attached")
    tab.click("#run")
    assert printed in result(tab) and tab.text_content("#status") == "Done."
    assert picture(tab).locator("h1").text_content().startswith(title)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("exercises/*.py")), ids=lambda x: x.stem)
def test_an_exercise_and_its_solution(tab, path):
    visit(tab, path.name)
    assert code(tab).startswith(path.read_text("utf-8")[:200])
    tab.click("#run")
    if result(tab).startswith("To do"):
        line, message = problem(tab)
        assert line.startswith("raise NotImplementedError") and line.split('"')[1] in message
    else:
        assert "find the mistake" in result(tab)
        assert "finding" in picture(tab).locator("h1").text_content()
    solution = (path.parent / "solutions" / path.name).read_text("utf-8")
    assert run(tab, solution, path.name).startswith("Right.")


def test_a_wrong_rule_is_diagnosed_at_its_line(tab):
    solution = (EXAMPLES / "exercises/solutions/03_multiply.py").read_text("utf-8")
    for wrong, hint in [("return a", "is ignored"), ("return -grad * a", "wrong sign")]:
        run(tab, solution.replace("return grad * a", wrong), "03_multiply.py")
        line, message = problem(tab)
        assert line == wrong and hint in message and f"(`{wrong}`)" in message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tl.ones(2, 3) @ tl.ones(2, 3)", "matmul cannot take shapes"),
        ("if x = 1: pass", "SyntaxError"),
        ("import matplotlib", "NumPy and Hypothesis only"),
        ("input()", "EOFError"),
        ("f()", "RecursionError"),
    ],
)
def test_an_error_shows_at_the_learners_line(tab, line, message):
    source = f"import tinygrad_lr as tl\ndef f():\n    {line}\n\n[f() for _ in 'x']\n"
    assert "site-packages" not in run(tab, source)
    assert problem(tab)[0] == line and message in problem(tab)[1]
    assert tab.text_content("#status") == "Look at line 3."
    rewrite(tab, "pass")
    assert tab.locator(".problem").count() == 0


def test_whatever_a_program_says_stays_text(tab):
    source = f"""import tinygrad_lr as tl
print({MARKUP!r}, "한글", end="")
tl.explain(tl.ones(1, requires_grad=True) * 2)  # {MARKUP}
raise ValueError({MARKUP!r})"""
    assert run(tab, source).startswith(f"{MARKUP} 한글") and problem(tab)[1].endswith(MARKUP)
    click_in_picture(tab, "#backward")
    assert MARKUP in picture(tab).locator("#detail").text_content()
    assert tab.locator("img[src], b").count() == picture(tab).locator("img").count() == 0
    assert tab.get_attribute("iframe", "sandbox") == "allow-scripts"
    assert tab.evaluate("window.hacked") is None


def test_a_program_cannot_reach_another_site(tab, home, tmp_path):
    ask = (
        "import js\nx = js.XMLHttpRequest.new()\nx.open('GET', '{}', False)\nx.send()\nprint('ok')"
    )
    assert run(tab, ask.format(home)) == "ok\n"
    (tmp_path / "index.html").touch()
    with serving(tmp_path) as (elsewhere, log):
        assert "NetworkError" in run(tab, ask.format(elsewhere)) and log == []


def test_a_flood_of_output_keeps_its_start_and_end(tab):
    printed = run(tab, "for i in range(100_000): print(i)")
    assert printed.startswith("0\n1\n") and printed.endswith("99999\n") and len(printed) < 100_000


def test_one_run_leaves_nothing_to_the_next(tab):
    first = "import tinygrad_lr as tl\ntl.set_grad_enabled(False)\nkept = 1\nopen('f', 'w').close()"
    second = (
        "import os, tinygrad_lr as tl\nprint(tl.is_grad_enabled(), 'kept' in dir(), *os.listdir())"
    )
    assert run(tab, first) == "" and run(tab, second) == "True False program.py\n"


def test_pytorchs_names_the_jit_and_a_deep_graph_all_work(tab):
    source = """import torch
x = total = torch.tensor(1.0, requires_grad=True)
double = torch.jit(lambda x: x * 2)
print(double(torch.ones(1)).item(), "def " in double.source)
x.register_hook(lambda grad: print("hook"))
(y := x * 3).backward()
for _ in range(20_000):
    total = total + x
del total
print("freed")"""
    assert run(tab, source) == "2.0 True\nhook\nfreed\n"
    assert picture(tab).locator(".box .name").all_text_contents() == ["x", "y = x * 3"]


def test_a_jitted_step_can_be_watched(tab):
    source = """import tinygrad_lr as tl
model, x = tl.nn.Linear(2, 1), tl.randn(8, 2)
optimizer = tl.optim.SGD(model.parameters(), lr=0.1)
@tl.jit
def step():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
with tl.watch(model) as run:
    for _ in range(60):
        step()
print(run)"""
    assert run(tab, source).startswith("Nothing was found in 60 backward passes.")  # no warning


def test_each_page_that_a_program_makes_can_be_chosen(tab):
    source = """import tinygrad_lr as tl
x = tl.tensor(1.0, requires_grad=True)
tl.explain(x * 2)
tl.explain(second := x * 3)"""
    run(tab, source)
    assert picture(tab).locator("h1").text_content() == "The backward pass of second"
    tab.select_option("#pages", index=1)
    assert picture(tab).locator("h1").text_content() == "The backward pass of output"


def test_a_link_carries_a_program_and_overwrites_no_edits(tab):
    visit(tab, "01_slope.py")
    rewrite(tab, "print('공유')")
    tab.click("#share")
    tab.wait_for_selector("#sharing[open]")
    link = tab.input_value("#link")
    tab.keyboard.press("Escape")
    rewrite(tab, "print('mine')")
    visit(tab, link.partition("#")[2])
    assert code(tab) == "print('공유')" and "Read it before" in tab.text_content("#notice")
    rewrite(tab, "print('changed')")
    visit(tab, "01_slope.py")
    assert code(tab) == "print('mine')"


@pytest.mark.parametrize(
    "address", ["x.py/" + packed("#" * 10**7), "x.py/eJw", "x.py/%", "x.py"], ids=len
)
def test_a_broken_link_says_so(tab, address):
    visit(tab, "01_slope.py")
    tab.evaluate("address => location.hash = address", address)
    assert "This link is incomplete" in tab.wait_for_selector("#notice:visible").text_content()
    assert code(tab).startswith('"""Step through')


def test_the_keyboard_reaches_everything(tab):
    run(tab, "import tinygrad_lr as tl\ntl.explain(tl.ones(1, requires_grad=True) * 2)")
    picture(tab).locator("#play").wait_for()
    tab.focus("#menu")
    has_focus = "name => ((x = document.activeElement).id || x.role || x.localName) == name"
    for name in ["run", "reset", "share", "textbox", "a", "output", "divider", "iframe"]:
        tab.keyboard.press("Escape")  # without which Tab indents, in the editor
        tab.keyboard.press("Tab")
        tab.wait_for_function(has_focus, arg=name)  # a frame takes the focus a moment later
    before = tab.locator("#code").bounding_box()["width"]
    tab.press("#divider", "ArrowRight")
    assert tab.locator("#code").bounding_box()["width"] > before
    rewrite(tab, "print(6 * 7)")
    tab.keyboard.press("Control+Enter")
    assert result(tab) == "42\n" and code(tab) == "print(6 * 7)"


def test_on_a_phone_each_view_has_the_whole_width(tab):
    tab.set_viewport_size(PHONE)
    visit(tab, "backward_pass.py")
    tab.click("#run")
    tab.wait_for_selector("#page.shown")
    for view in ("page", "output", "code"):
        tab.click(f"#views [value={view}]")
        box = tab.locator("main > :visible").bounding_box()
        assert tab.is_visible(f"#{view}") and box["width"] == 360 and box["height"] > 500
    for control in tab.locator("header > :is(button, select), #views button").all():
        box = control.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 360.5 and box["height"] >= 36
    run(tab, "1 / 0")
    assert tab.is_visible(".problem")


def test_an_endless_loop_is_stopped_and_edits_survive_a_reload(tab, home):
    visit(tab, "backward_pass.py")
    rewrite(tab, endless := "print('in')\nwhile True: pass")
    tab.click("#run")
    tab.wait_for_selector("#output:has-text('in')")
    tab.click("#stop")
    assert result(tab) == "in\nStopped.\n"
    assert run(tab, "print('again')") == "again\n"

    tab.goto(home)
    tab.wait_for_selector("#status:has-text('Ready')")
    assert code(tab) == endless and result(tab) == ""
    tab.click("#reset")
    assert code(tab).startswith('"""Step through')
    tab.press(".cm-content", "Control+z")
    assert code(tab) == endless


def test_a_crash_of_python_names_the_line_and_a_link_waits_to_be_run(tab, home):
    source = "class Loop:\n    def __call__(self):\n        self()\nprint('ran')\nLoop()()"
    tab.goto("about:blank")
    tab.goto(f"{home}#backward_pass.py/{packed(source)}")
    tab.wait_for_selector("#status:has-text('Ready')")
    assert code(tab) == source and result(tab) == ""
    tab.click("#run")
    assert result(tab).startswith("ran") and problem(tab)[0] == "self()"
    assert run(tab, "print('again')") == "again\n"


def test_a_file_that_is_missing_is_named(site, chromium, tmp_path):
    for path in site.iterdir():
        if path.suffix != ".wasm":
            (tmp_path / path.name).write_bytes(path.read_bytes())
    with serving(tmp_path) as (address, _), chromium.new_page() as tab:
        tab.goto(address)
        assert re.search(r"\.wasm: 404", tab.wait_for_selector("#output .error").text_content())


def test_the_build_overwrites_nothing_else(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(SystemExit):
        runpy.run_path(str(EXAMPLES / "playground/build.py"))["main"]([str(tmp_path)])
    assert "name a new folder" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "mine"
