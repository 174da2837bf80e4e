"""Files as people save them give the clean file's columns, or a message that names the cause."""

import numpy as np
import pytest

from tinygrad_lr.tables import columns, read_table

ROWS = [
    ["kind", "size", "mass", "price"],
    ["사과", "1.5", "1200", "3"],
    ["pear", "", "950", "4"],
    ["사과", "-2.25", "13000", "5"],
    ["pear", "0.125", "7", "6"],
]
SIZE, MASS = [1.5, np.nan, -2.25, 0.125], [1200, 950, 13000, 7]


def joined(separator=",", rows=ROWS, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = joined()
GERMAN = joined(";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", **options)

    return read


def check(table):
    kind, size, mass, _ = table.names
    labels, codes = table.labels(kind)
    assert [labels[code] for code in codes] == ["사과", "pear", "사과", "pear"]
    np.testing.assert_array_equal(table.numbers(size), SIZE)
    np.testing.assert_array_equal(table.numbers(mass), MASS)


SAME = {
    "clean": CLEAN,
    "semicolons": joined(";"),
    "tabs": joined("\t"),
    "bars": joined("|"),
    "padded": joined(" , "),
    "aligned": "  " + joined(" \t ", [[c or "?" for c in row] for row in ROWS], " \n "),
    "aligned, with one tab": "".join(f"{a}\t{b or '?':8}{c:8}{d}\n" for a, b, c, d in ROWS),
    "quoted": joined(",", [[f'"{cell}"' for cell in row] for row in ROWS]),
    "crlf": joined(end="\r\n"),
    "cr": joined(end="\r"),
    "bom": "\ufeff" + CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("13000", "13.000,0"),
    "thousands spaces": GERMAN.replace("13000", "13\xa0000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "a mark for each column": GERMAN.replace("1200", "1200.0")
    .replace("950", "950.00")
    .replace(";7", ";7.0"),
    "currency": CLEAN.replace("950", "$950"),
    "typography": CLEAN.replace("-2", "−2").replace("950", "９５０"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "?": CLEAN.replace(",,", ", ? ,"),
    "letter case": CLEAN.replace("pear,0", "PEAR.,0"),
    "empty rows": "\n" + joined(end="\n\n  \n,,,\n"),
    "title": "Fruit, by size\n\n" + CLEAN,
    "padded title": "Fruit,,,\nExported,today,,\n,,,\n" + CLEAN,
    "title of two lines": '"Fruit\nby size",,,\n' + CLEAN,
    "title with a quote": 'The 5" fruit\n' + CLEAN,
    "sep line": "sep=;\n" + joined(";"),
    "totals": CLEAN + "Total,-0.625,15157,18\n",
    "trailing separators": joined(end=",\n"),
    "trailing separators below the header": joined(rows=ROWS[:1]) + joined(",", ROWS[1:], ",\n"),
    "trailing separator in the header": CLEAN.replace("price", "price,"),
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_file(read, name):
    table = read(SAME[name])
    assert table.names == ROWS[0]
    check(table)


@pytest.mark.parametrize("text", [CLEAN, GERMAN])
@pytest.mark.parametrize("titled", [False, True])
def test_no_header_loses_no_row(read, text, titled):
    table = read(text.replace("\n", "\nFruit" + text[4] * 3 + "\n", int(titled)).split("\n", 1)[1])
    assert not table.has_header
    check(table)


def test_another_encoding_is_named_and_never_guessed(read):
    with pytest.raises(ValueError, match="--encoding.*cp949"):
        read(CLEAN.encode("cp949"))
    check(read(CLEAN.encode("cp949"), encoding="cp949"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_names_the_encoding(read, encoding):
    check(read(("\ufeff" + joined("\t", end="\r\n")).encode(encoding)))


@pytest.mark.parametrize(
    "cell", ["-$120", "$-120", "-$ 120.00", "−€120", "-120 €", "($120)", "$(120.00)", "(120)"]
)
def test_negative_money(read, cell):
    assert read(f"a,b\n{cell},1\n$5,2\n{cell},3\n").numbers("a").tolist() == [-120, 5, -120]


def late(separator, early, *last):
    """A table whose last rows, far below those that show its layout, are unlike the rest."""
    return joined(separator, [["a", "b"], *([early(i), "1"] for i in range(400)), *last])


@pytest.mark.parametrize("cell", ["1,250", "1.250"])
def test_an_unclear_mark_is_refused_in_any_row(read, cell):
    with pytest.raises(ValueError, match=f"'{cell}' in row 402.*--decimal"):
        read(late(";", str, [cell, "1"]))


def test_any_row_can_tell_the_decimal_mark(read):
    assert read(late(";", str, ["1,250", "2,5"])).numbers("a")[-1] == 1.25
    assert read(late("\t", lambda i: f"8.{i:03}", ["7", "85,5"])).numbers("a")[1] == 8001


def test_words_say_nothing_of_the_decimal_mark(read):
    assert read("a\tb\n1.250\tred\n2.500\t3,5\n3.125\tblue\n").numbers("a")[0] == 1.25


def classes(read, labels, exact=False):
    table = read("x,y\n" + "".join(f"1,{label}\n" for label in labels * 10))
    return columns.read_target(table, ["y"], None, exact)[1], table.notes


@pytest.mark.parametrize(
    "labels",
    [
        ["12345678901234567", "12345678901234568"],
        ["12345678901234567", "12345678901234568", "12345678901234569", ""],
        ["1" * 30, "1" * 29 + "2"],
        ["AA", "Aa", "aa"],
        ["007", "008"],
    ],
)
def test_labels_stay_distinct_and_as_written(read, labels):
    assert classes(read, labels) == ([label for label in labels if label], [])


def test_every_merging_is_named_and_can_be_turned_off(read):
    labels = ["AA", "Aa", "aa", "1.1", "1.10", "BB"]
    found, (note,) = classes(read, labels)
    assert found == ["1.1", "AA", "BB"]
    assert "'Aa' for 'AA', 'aa' for 'AA', '1.10' for '1.1'; --keep" in note
    assert classes(read, labels, exact=True) == (["1.1", "1.10", "AA", "Aa", "aa", "BB"], [])


def test_a_category_named_like_a_total_is_data(read):
    assert len(read("op,x\nsum,1\nmax,2\nsum,3\n").frame) == 3


@pytest.mark.parametrize(
    "text, message",
    [
        (" \n,,\n", "is empty"),
        (joined(rows=ROWS[:1]), "no rows"),
        (CLEAN.replace("950,", ""), "row 3 has 3 cells"),
        (CLEAN.replace("1.5", "1,5"), "row 2 has 5 cells"),
        ("x\n1,5\n2,5\n3,5\n", "row 1 has 1 cells"),
        (CLEAN.replace(",6", ',"6'), "quote.*never closes"),
        pytest.param(CLEAN.replace("pear", '"pear', 1) + CLEAN * 2000, "never closes", id="long"),
        pytest.param(CLEAN + "x" * 200_000 + ",1,2,3", "row 6 .* limit of 131,072", id="long cell"),
        pytest.param(CLEAN + "1," * 200_000, "row 6 .* limit is 100,000", id="long row"),
        pytest.param("," * 200_000 + "1", "row 1 .* limit is 100,000", id="only a long row"),
        ("a\tb\tc\n1,5\t2.5\t3.450\n", "'3.450' in row 2.*--decimal"),
        ("about 1,2,3\n4,5,6\n7,8,9\n", "row 1 mixes words and numbers.*--no-header"),
        ("a;b\n1,234;5\n950;6\n", "'1,234' in row 2.*--decimal"),
        ("a;b\n1.234;5\n950;6\n", "'1.234' in row 2.*--decimal"),
    ],
)
def test_unclear_files_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_unclear(read):
    text = "a;b\n1,234;5\n950;6\n"
    assert read(text, decimal=",").numbers("a")[0] == 1.234
    assert read(text, decimal=".").numbers("a")[0] == 1234
    assert read("2019,2020\n5,6\n", header=True).names == ["2019", "2020"]
    check(read("1,2,3,4\n" + CLEAN, skip_rows=1))


def test_a_table_of_words_alone(read):
    body = "red,big\nred,small\nblue,big\n"
    assert read("colour,size\n" + body).names == ["colour", "size"]
    assert len(read(body).frame) == 3


@pytest.mark.parametrize("cell", ["about 3", "#DIV/0!", "inf", "1e999", "3 kg", '"3,5"'])
@pytest.mark.parametrize("row", [2, 400])
def test_a_stray_cell_never_makes_categories(read, cell, row):
    lines = ["x,y"] + [f"{i % 2}.5,{i}" for i in range(500)]
    lines[row - 1] = f"{cell},0"
    with pytest.raises(ValueError, match=f"row {row}, column 'x'.*--categorical"):
        columns.learn_input(read("\n".join(lines)), "x", np.arange(500), False, False)


def test_columns_are_chosen_by_name_position_or_range(read):
    table = read(CLEAN.replace("mass", "Net mass"))
    assert table.select("NET_MASS", "last", "1") == ["Net mass", "price", "kind"]
    assert table.select("size:4") == table.select("2,3,Price") == table.names[1:]
    with pytest.raises(ValueError, match="no column 'cost'.*kind, size"):
        table.select("cost")
    assert read("a,a,\n1,2,3\n").names == ["a", "a (column 2)", "column 3"]


@pytest.mark.parametrize(
    "name, cell, unused",
    [
        ("PassengerId", lambda i: i * 7 % 50, "an id"),
        ("Employee number", lambda i: i * 7, "an id"),
        ("", lambda i: i, "an id"),
        ("x", lambda i: f"N{i}A", "ids or free text"),
        ("x", lambda i: f"PC {i}" if i % 2 else i, "ids or free text"),
        ("x", lambda i: "" if i > 4 else f"It was seen on day {i}", "ids or free text"),
        ("x", lambda i: f"2024-01-0{i % 3 + 1}", "dates or times"),
        ("x", lambda i: f"{i % 3 + 1}.1.2024", "dates or times"),
        ("x", lambda i: f"{i % 3 + 1} Jan 2024", "dates or times"),
        ("x", lambda i: f'"January {i % 3 + 1}, 2024"', "dates or times"),
        ("Date sold", lambda i: 45000 + i % 9, "dates or times"),
        ("x", lambda i: 0.1, "constant"),
        ("x", lambda i: "NA", "empty"),
        ("year", lambda i: 1950 + i, None),
        ("class", lambda i: ["1st", "2nd", "3rd"][i % 3], None),
    ],
)
def test_which_columns_are_left_out(read, name, cell, unused):
    table = read(f"{name},a,b\n" + "".join(f"{cell(i)},1,2\n" for i in range(60)))
    recipe = columns.learn_input(table, table.names[0], np.arange(60), False, False)
    assert recipe.get("unused") == unused


@pytest.mark.parametrize(
    "text, shape", [("a,b,c\n1,2,3\n", (1, 3)), ("a\n1\nNA\n3\n", (3, 1)), ("a\n1\n", (1, 1))]
)
def test_one_row_or_one_column_keeps_two_axes(read, text, shape):
    table = read(text)
    recipes = [{"name": name, "mean": 0, "scale": 1} for name in table.names]
    assert columns.encode(table, recipes).shape == shape


def test_standardising_a_constant_column():
    recipe = columns.mean_and_scale(np.full(3, 0.1))
    assert columns.standardise(np.array([0.1, 0.1, 0.2]), recipe).tolist() == [0, 0, 0.1]


@pytest.mark.parametrize("unit", [1e-20, 1e-200, 1e200])
def test_standardising_tiny_and_huge_columns(unit):
    values = np.array([1, 3]) * unit
    np.testing.assert_allclose(columns.standardise(values, columns.mean_and_scale(values)), [-1, 1])
