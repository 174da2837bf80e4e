"""A model reads new rows by what it learned about its columns, however few they are."""

import numpy as np
import pytest
from common import FIXTURES

from tinygrad_lr import tables
from tinygrad_lr.tables import columns

GERMAN = "salary\tweight\ty\n" + "".join(f"{i % 9 + 1}.500\t8{i % 7},5\t{i}\n" for i in range(40))
NARROW = "weight;y\n" + "".join(f"8{i % 7},5;{i}\n" for i in range(40))
CITIES = "city,y\n" + "".join(f"{['New York', 'San Jose'][i % 2]},{i}\n" for i in range(40))
WORDS = "red,round,a\nblue,flat,b\ngreen,long,a\nred,flat,b\n" * 10
CODES = "A1,red,a\nB2,blue,b\n7,red,a\nC3,blue,b\n" * 10
TARGET_FIRST = "".join(f"{i},{i % 5}.5,{i % 3}.5\n" for i in range(40))
MIXED = "op,a,b,y\n" + "".join(f"{['sum', 'max'][i % 2]},{i % 5},{i % 3},{i}\n" for i in range(40))


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return saved


@pytest.fixture
def train(saved, tmp_path):
    def train(text, header=None, **options):
        table, settings = tables.read_table(saved(text), header=header), tables.Settings(epochs=1)
        tables.train(table, settings=settings, **options)[0].save(tmp_path / "m")
        return tables.Model.load(tmp_path / "m")

    return train


@pytest.fixture
def read(saved):
    return lambda model, text: tables.read_table(saved(text), learned=model.learned)


@pytest.mark.parametrize(
    "text",
    [
        "salary\tweight\n8.500\t85\n",
        "8.500\t85\n",
        "8500,85\n",
        "weight;salary\n85;8.500\n",
        "salary,weight,remark\n8.500,85,1.5\n",
        'salary,weight\n"8,500",85.5\n',
    ],
)
def test_the_decimal_mark_is_the_models_unless_its_columns_show_another(train, read, text):
    table = read(train(GERMAN), text)
    assert table.numbers("salary").tolist() == [8500]
    assert any("'8,500' with '.'" in note for note in table.notes) == ("8,500" in text)


def test_where_training_showed_no_mark_any_column_can(train, read):
    model = train(MIXED)
    assert read(model, "op\ta\tb\ty\nmax\t8.500\t1\t2,5\n").numbers("a").tolist() == [8500]
    assert read(model, "op;a;b;unused\nmax;8;1;1.234\n").numbers("a").tolist() == [8]


def test_a_table_that_was_read_without_the_model_is_read_again(train, saved):
    model = train(GERMAN)
    short, plain = (tables.read_table(saved(f"{salary}\t85\n")) for salary in ("8.500", "8500"))
    assert model.predict(short) == model.predict(plain)


def test_one_column_is_not_split_at_its_commas_or_spaces(train, read):
    for text in ("85,5\n81,5\n", "weight\n85,5\n81,5\n"):
        assert read(train(NARROW), text).numbers("weight").tolist() == [85.5, 81.5]
    assert read(train(CITIES), "New York\nSan Jose\n").labels("city")[0] == ["New York", "San Jose"]
    assert read(train(NARROW), "weight,y\n85,5\n").numbers("weight").tolist() == [85]


@pytest.mark.parametrize(
    "training, text, rows",
    [
        (WORDS, "red,round\nblue,flat\ngreen,long\n", [1, 2, 3]),
        (WORDS, "red,round\n", [1]),
        (WORDS, "pink,wavy\nred,round\n", [1, 2]),
        ("colour,form,y\n" + WORDS, "red,round\nblue,flat\ngreen,long\n", [1, 2, 3]),
        ("colour,form,y\n" + WORDS, "Form,Colour\nflat,red\n", [2]),
        ("colour,form,a\n" + WORDS, "red,round,b\nred,flat,a\n", [1, 2]),
        (CODES, "A1,red\n7,blue\n7,red\n", [1, 2, 3]),
        (MIXED, "max,,\nmax,1,2\nsum,1,2\n", [1, 2, 3]),
        (MIXED, "Report\n\nop,a,b\nmax,1,2\nTotal,1,2\n", [4]),
    ],
)
def test_every_row_of_data_gets_a_prediction(train, read, training, text, rows):
    assert list(read(train(training), text).frame.index) == rows


def test_names_that_are_numbers_are_still_a_header(train, read):
    model = train("2019,2020,y\n" + TARGET_FIRST, header=True, keep=["2019"])
    assert read(model, "2020,2019\n1,2\n").numbers("2019").tolist() == [2]


def test_an_empty_last_column_never_shifts_the_others(train, read):
    model = train(TARGET_FIRST, target=["first"])
    assert read(model, "9,1.5,NA\n").numbers("column 2").tolist() == [1.5]
    assert read(model, "1.5,\n").numbers("column 2").tolist() == [1.5]
    with pytest.raises(ValueError, match="may have the target or not"):
        read(model, "9,1.5,\n")


@pytest.mark.parametrize(
    "training, text, note",
    [
        (MIXED, "op,a,b\nmax,,1\nmax,,2\n", "column 'a': filled 2 empty cells"),
        (MIXED, "op,a,b\nmax,1,1\n,,\nmax,1,2\n", "1 empty rows"),
        (MIXED.split("\n", 1)[1], "op,a,b\nmax,1,1\n", "took the first row for a header"),
    ],
)
def test_what_is_filled_or_skipped_gets_a_note(train, read, training, text, note):
    model = train(training)
    model.predict(table := read(model, text))
    assert len(table.notes) == 1 and note in table.notes[0]


def test_spellings_that_training_kept_apart_stay_apart(train, read):
    model = train("gene,y\n" + "AA,1\nAa,2\naa,3\nBB,4\n" * 10, keep=["gene"])
    encoded = columns.encode(read(model, "aa\nAA\nbb\naA\n"), model.inputs)
    assert model.inputs[0]["categories"] == ["AA", "Aa", "aa", "BB"]
    np.testing.assert_array_equal(encoded, np.eye(5)[[2, 0, 3, 4], :4])


def test_format_1_spelled_numeric_categories_as_floats(read):
    model = tables.Model.load(FIXTURES / "table_model_v1.safetensors")
    recipe = {"name": "kind", "categories": ["1.5", "7", "1.2345678901234568e+16"]}
    table = read(model, "kind;mass\n1,5;1\n007;1\n12345678901234568;1\n")
    np.testing.assert_array_equal(columns.encode(table, [recipe]), np.eye(3))
