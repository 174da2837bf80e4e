"""The layout, the still pictures, and the size of the page."""

import itertools
import re
from xml.etree import ElementTree

import pytest
from common import T
from samples.graphs import Block, chain, hostile_story, random_program

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.explainer.formula import explain_formula
from tinygrad_lr.explainer.layout import Layout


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


def test_a_page_answers_for_the_leaves_at_both_ends():
    model = nn.Sequential(*[nn.Linear(1, 1) for _ in range(110)])
    page = tl.explain(lambda x: model(x).sum(), tl.ones(1, 1)).html()
    answered = set(re.findall(r"with respect to \S*?(\d+)\]?\.(?:weight|bias)", page))
    assert answered == {str(i) for i in [*range(50), *range(60, 110)]}
    assert "ask `story.why`" in page


def test_large_pages_stay_small():
    long = tl.explain(chain, T([1.1] * 64), tl.randn(16, 64), 2000)
    model = nn.Sequential(nn.Linear(1000, 1000), nn.ReLU(), nn.Linear(1000, 1))
    wide = tl.explain(model(tl.randn(8, 1000)).sum())
    for story in (long, wide):
        text = story.html()
        assert len(text.encode()) < 5e6 and "This is a summary" not in text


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
