"""The manual runs, prints what it says, links to what exists, and quotes the real source."""

import ast
import re

import pytest
from common import ROOT

import tinygrad_lr as tl

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TRANSLATIONS = [page for page in PAGES if page.name.endswith(".ko.md")]
TUTORIAL, TOUR = ROOT / "docs/backpropagation.md", ROOT / "docs/engine.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page, language):
    return [text for kind, text in FENCE.findall(read(page)) if kind == language]


def prose(page):
    return FENCE.sub("", read(page))


def links(page):
    """The relative links of a page, as (path, heading)."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, at) for path, _, at in parts]


def headings(page):
    titles = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


@each([page for page in PAGES if blocks(page, "python") and page not in TRANSLATIONS])
def test_the_code_runs(page, tmp_path, monkeypatch, capsys):
    # A real file, because explain and jit read the source of what they are given.
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(compile(read(script), script, "exec"), {"__name__": "__main__"})

    if page == TUTORIAL:
        printed = re.sub(r", device=\S+?(?=\))", "", capsys.readouterr().out)
        assert printed == "".join(blocks(page, "text"))
    if page in (TUTORIAL, ROOT / "README.md"):
        shown = {path.name: read(path) for path, _ in links(page) if path.suffix == ".svg"}
        drawn = {path.name: read(path) for path in tmp_path.glob("*.svg")}
        assert drawn and drawn.items() <= shown.items(), "run `python docs/images/draw.py`"


@each(TRANSLATIONS)
def test_a_translation_has_the_same_code_and_output(page):
    original = page.with_name(page.name.replace(".ko", ""))
    assert blocks(page, "python")
    assert FENCE.findall(read(page)) == FENCE.findall(read(original))


@each(PAGES)
def test_links_resolve(page):
    for path, heading in links(page):
        assert path.exists()
        assert not heading or heading in headings(path)


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {path for path, _ in links(ROOT / "README.md")}


def test_ci_runs_the_readmes_test_command():
    command = blocks(ROOT / "README.md", "sh")[1].split("&&")[-1].strip()
    assert command.startswith("pytest") and command in read(ROOT / ".ci/run").splitlines()


def test_what_the_pytorch_page_calls_there_is_there_and_the_rest_is_not():
    rooms = [tl, tl.autograd, tl.linalg, tl.nn, tl.optim, tl.optim.lr_scheduler, tl.utils.data]
    table = prose(ROOT / "docs/pytorch.md").split("\n## ")[1]
    rows = [line.split("|") for line in table.splitlines() if line.startswith("| ")]
    for column, expected in [(2, True), (3, False)]:
        names = re.findall(r"`(\w+)`", " ".join(row[column] for row in rows))
        assert len(names) > 10
        assert [n for n in names if any(hasattr(room, n) for room in rooms) != expected] == []


def identifiers(path):
    """The names that a file's code defines or uses; comments and docstrings do not count."""
    nodes = ast.walk(ast.parse(read(path)))
    return {getattr(node, key, None) for node in nodes for key in ("name", "id", "attr", "arg")}


def test_the_tour_names_what_is_in_the_file_it_last_linked():
    known, checked = set(), 0
    for link, name in re.findall(r"\]\((\S+\.py)\)|`(\w+)`", prose(TOUR)):
        if link:
            path = TOUR.parent / link
            known = identifiers(path)
        else:
            assert name in known, f"{name} is not in {path.name}"
            checked += 1
    assert checked > 40


def test_the_tour_quotes_the_source():
    files = ("ops/arithmetic.py", "core/op.py", "core/graph.py")
    for quote, file in zip(blocks(TOUR, "py"), files, strict=True):
        assert quote in read(ROOT / "tinygrad_lr" / file)


def test_the_tour_draws_every_room():
    (diagram,) = blocks(TOUR, "text")
    drawn = " ".join(re.findall(r"│(.*)│", diagram)).split()
    rooms = {path.stem for path in ROOT.glob("tinygrad_lr/[a-z]*") if path.name != "py.typed"}
    assert set(drawn) == rooms
