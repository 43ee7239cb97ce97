import contextlib
import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widthwise import InvalidInput
from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_test_table, read_training_table

CLEAN = "size,kind,price\n1.5,oak,1200.5\n2.25,elm,-30\n3,oak,4\n0.5,elm,8\n"
X = [[1.5, 0, 1], [2.25, 1, 0], [3, 0, 1], [0.5, 1, 0]]
Y = [1200.5, -30, 4, 8]
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(content, target="price", schema=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        reading = Instructions([target], **options)
        if schema:
            return read_test_table(path, schema, reading)
        return read_training_table(path, reading)

    return read


SAVED = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "a title that names the target": "Price\nsold in 2020, by size,,\n,,\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,\n"),
    "padding and letter case": " Size , KIND,Price \n" + BODY.replace("oak", " Oak\xa0", 1),
    "money": CLEAN.replace("1200.5", '"$1,200.50"').replace("-30", "($30.00)"),
    "a typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "units": CLEAN.replace(",oak", " m,oak").replace(",elm", " m,elm"),
    "totals and a note": CLEAN + "Total,,1182.5\nSource: the till\n",
    "a repeated header": CLEAN.replace("3,oak", HEADER + "\n3,oak"),
    "an index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "row names, as R writes them": HEADER
    + "".join(f'\n"r{i}",{line}' for i, line in enumerate(BODY.splitlines())),
    "an average under the total": CLEAN + "Total,,1182.5\nAverage,,295.6\n",
    "a code fence": f"```csv\n{CLEAN}```\n",
    "full-width digits": CLEAN.replace("2.25", "\uff12\uff0e\uff12\uff15"),
    "a row without a target": CLEAN + "7,elm,NA\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    table = read(content)
    assert table.x.tolist() == X and table.y.tolist() == Y


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('x,price\n1,"1,200"\n2,"3,400"', {}, [1200, 3400]),
        ("x;price\n1;1,200\n2;3,400", {}, [1.2, 3.4]),
        ("x;price\n1,5;1.200\n2;3.400", {}, [1200, 3400]),
        ("x;price\n1.5;1.200\n2;3.400", {}, [1.2, 3.4]),
        ("x;price\n1;1.200\n2;3.400", {"decimal": "comma"}, [1200, 3400]),
        ("x\tprice\n1\t1,200\n2\t0,400", {}, [1.2, 0.4]),
        ('x,price\n1,"1,200"\n2,"3,4"', {"decimal": "point"}, [1.2, 3.4]),
    ],
)
def test_an_ambiguous_mark_follows_the_rest_of_the_file(read, content, options, expected):
    assert read(content, **options).y.tolist() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("2.25", "about 2"), "line 3, column 'size' holds 'about 2'.*--missing"),
        (CLEAN.replace("2.25", "2%"), "holds '2%', but the column is read as plain numbers"),
        (CLEAN.replace("2.25", "2k"), "holds '2k'"),
        (CLEAN.replace("2.25", "2²"), "holds '2²'"),
        (CLEAN.replace("2.25", '"2,25"'), "holds '2,25', but the others have a decimal point"),
        (CLEAN + "Total,,77\n", "holds 'Total'"),
        ("x,price\n1,12%\n2,7%\n3,0.5", "holds '0.5', but the column is read as numbers in %"),
        ("x,price\n1,$12\n2,$7\n3,€5", "holds '€5', but the column is read as numbers in \\$"),
        ("x,price\n1 kg,1\n2 kg,2\n300 g,3", "holds '300 g'"),
        ("x,price\n01/02/2024,1\n01/03/2024,2", "line 2, .* --dates day-first"),
        ("x,price\n13/02/2024,1\n14/02/2024,1\n02/15/2024,2", "line 4, .* day-first dates"),
        ("x,price\n2023-02-27,1\n2023-02-28,1\n2023-02-29,2", "holds '2023-02-29'"),
        ("x,price\n1,2,5\n2,3,5\n4,1,5", "has 3 cells but the header has 2"),
        (CLEAN.replace("2.25", "1e999"), "line 3, column 'size' .* not a finite number"),
        (CLEAN.replace("2.25", "2,25"), "line 3, has 4 cells but the header has 3"),
        (CLEAN.replace("elm", '"elm', 1), "line 3, opens a quote"),
        (CLEAN.replace("price", "prices"), "no column named 'price'; did you mean 'prices'"),
        (CLEAN.replace("size", "price"), "2 columns named 'price'"),
        (CLEAN.replace("oak", "chêne").encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("x;price\n1;1.200\n2;3.400", "--decimal"),
        ("x,price\n1,2\n1,3", "no column to predict from"),
        (HEADER, "no rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content)


def test_another_encoding_can_be_named(read):
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").y.tolist() == Y


def test_whatever_is_left_out_or_imputed_is_reported(read):
    rows = [f"{n},{700 + 7 * n},tree {n},1,{n % 3 or '?'},{n**2}" for n in range(1, 13)]
    table = read("\n".join(["n,plot_id,name,site,size,price", *rows, "13,9,tree,1,1,"]))
    assert [column.name for column in table.schema.features] == ["size"]
    remarks = " ".join(table.remarks)
    for part in "'n'", "'plot_id'", "'name'", "'site'", "4 missing values", "1 row without":
        assert part in remarks


def test_a_lone_counter_is_a_feature(read):
    table = read("\n".join(["day,price", *(f"{n},{n**2}" for n in range(12))]))
    assert table.x.ravel().tolist() == list(range(12))


def test_a_test_file_is_matched_by_name_and_keeps_every_row(read):
    schema = read(CLEAN).schema
    table = read("New stock\nKIND;note;Size\nELM;a;4,5\nash;b;\n", schema=schema)
    np.testing.assert_array_equal(table.x, [[4.5, 1, 0], [np.nan] * 3])
    assert not table.known.any() and table.lines.tolist() == [3, 4]
    with pytest.raises(InvalidInput, match="no column named 'kind'"):
        read("size\n1\n", schema=schema)


def test_a_text_target_makes_classes_and_none_is_one(read):
    table = read("x,risk\n1,None\n2,High\n3,high\n4,High\n5,NA\n", target="risk")
    assert table.y.tolist() == ["None", "High", "High", "High"]


def column(read, cells, name="x", **options):
    """A table whose only feature has these cells."""
    rows = [f"{cell};{n * n % 7 + n / 2}" for n, cell in enumerate(cells)]
    return read("\n".join([f"{name};price", *rows]), **options)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("12%|7.5 %|-1%", [0.12, 0.075, -0.01]),
        ("1'234.5|1 000|12,34,567.5|.5|5.", [1234.5, 1000, 1234567.5, 0.5, 5]),
        ("1.234,5 €|(2 €)|3-|-4 €|5", [1234.5, -2, -3, -4, 5]),
        ("-R$ 5|R$ -6|R$ 1e3", [-5, -6, 1000]),
        ("1.5e3 eV|2eV|3 eV", [1500, 2, 3]),
        ("\u0661\u0662|+3", [12, 3]),
        ("20 °C|-3°C|NA", [20, -3, np.nan]),
        ("1|2|***|...|--|?|None|n/a|#DIV/0!||\N{EM DASH}", [1, 2, *[np.nan] * 9]),
    ],
)
def test_numbers_as_people_write_them(read, cells, values):
    np.testing.assert_array_equal(column(read, cells.split("|")).x[:, 0], values)


@pytest.mark.parametrize(
    ("cells", "options", "moments"),
    [
        ("2024-01-31|2024/2/1|NA", {}, "2024-01-31|2024-02-01|NaT"),
        ("31.01.2024|01.02.2024", {}, "2024-01-31|2024-02-01"),
        ("1/31/24|1/2/99", {}, "2024-01-31|1999-01-02"),
        ("01/02/2024|01/03/2024", {"dates": "day-first"}, "2024-02-01|2024-03-01"),
        ("01/02/2024|01/03/2024", {"dates": "month-first"}, "2024-01-02|2024-01-03"),
        ("01/01/2023|01/01/2024", {}, "2023-01-01|2024-01-01"),
        ("31 Jan 2024|February 1st, 2024|3-Sept-24", {}, "2024-01-31|2024-02-01|2024-09-03"),
        ("Jan 2024|02/2024|2024-03|2024Q2", {}, "2024-01|2024-02|2024-03|2024-04"),
        ("2024-01-31T06:00Z|2024-01-31 18:30:00+05:30", {}, "2024-01-31T06|2024-01-31T13"),
        ("1/31/2024 12:00 AM|1/31/2024 1:30 PM", {}, "2024-01-31|2024-01-31T13:30"),
    ],
)
def test_dates_are_days_since_1970(read, cells, options, moments):
    days = (np.array(moments.split("|"), "M8[m]") - np.datetime64(0, "m")) / np.timedelta64(1, "D")
    np.testing.assert_allclose(column(read, cells.split("|"), **options).x[:, 0], days, rtol=1e-13)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ("Oak oak OAK oak. elm", "elm Oak"),
        ("yes Yes no No", "no yes"),
        ("M m F f", "F M"),
        ("1a 2b 1b", "1a 1b 2b"),
        ("2WD 4WD FWD", "2WD 4WD FWD"),
        ("AA Aa aa unknown", "AA Aa aa unknown"),
        ("AABB AaBb aabb", "AABB AaBb aabb"),
        ("AAA Aaa BBB", "AAA Aaa BBB"),
        ("A a B b", "A a B b"),
        ("mM MM nM", "MM mM nM"),
        ("EU NA AS", "AS EU NA"),
        ("EMEA APAC NA", "APAC EMEA NA"),
        ("Asia Asia Europe Europe NA NA", "Asia Europe NA"),
        ("CO Co NO No", "CO Co NO No"),
        ("yes no No maybe ?", "maybe no yes"),
        ("K Na Ca", "Ca K Na"),
        ("oak elm NA - ? N/A null", "elm oak"),
        ("TRUE FALSE NA", "FALSE TRUE"),
        ("+ -", "+ -"),
        ("+ - 0 ++", "+ ++ - 0"),
        ("+ - unclear weak NA", "+ - unclear weak"),
        ("* ** ***", "* ** ***"),
        ("ticked -", "- ticked"),
        ("found missing None", "found missing None"),
    ],
)
def test_which_cells_are_levels_of_their_own(read, cells, levels):
    (found,) = column(read, cells.split() * 4).schema.features
    assert sorted(found.levels) == sorted(levels.split())


def test_one_slip_of_case_joins_its_level_and_is_reported(read):
    table = column(read, ["US", "UK"] * 10 + ["us"])
    assert table.x[-1].tolist() == [0, 1] and "read 'us' as 'US'" in table.remarks[0]


def test_numeric_classes_go_by_value(read):
    table = read("x;price\n1;1\n2;1,0\n3;1\n4;0,50\n5;0,5\n6;NA\n7;10\n8;10", classify=True)
    assert table.y.tolist() == ["1", "1", "1", "0,50", "0,50", "10", "10"]


def test_a_test_files_classes_go_by_value_and_new_ones_are_reported(read):
    schema = read("x,price\n1,1\n2,2\n3,1", classify=True).schema
    table = read("x,price\n1,1.000\n2,+2\n3,4", schema=schema)
    assert table.y.tolist() == ["1", "2", "4"] and "1 row ('4') of a class" in table.remarks[0]
    assert read('x,price\n1,1\n2,"1,000"\n3,1', classify=True).schema.classes == ("1", "1,000")


def test_an_unquoted_comma_in_a_lone_column_is_in_doubt(read):
    schema = read("x,price\n1.5,1\n2,2").schema
    assert read('x\n"1,250"', schema=schema).x.tolist() == [[1250]]
    with pytest.raises(InvalidInput, match="--decimal"):
        read("x\n1,250", schema=schema)


def test_the_user_can_overrule_a_reading(read):
    sizes, gaps = ["1", "2,0", "3", "-7", "-7,00", "Unknown"], [1, 2, 3, *[np.nan] * 3]
    for missing in ["-7", "unknown", "<=0"], ["X=-7.0", "x=Unknown", "price=1"]:
        table = column(read, sizes, missing=missing)
        np.testing.assert_array_equal(table.x[:, 0], gaps)
    assert np.isnan(read("x\n-7\n", schema=table.schema).x).all()
    for cells, options, levels in [
        ("1 2 3+ 1", {"categorical": ["x"]}, ("1", "2", "3+")),
        ("Asia Europe NA", {"categorical": ["x"]}, ("Asia", "Europe", "NA")),
        ("AS EU NA", {"missing": ["NA"]}, ("AS", "EU")),
    ]:
        assert column(read, cells.split() * 2, **options).schema.features[0].levels == levels
    with pytest.raises(InvalidInput, match="may have 50"):
        column(read, range(51), categorical=["x"])


@pytest.mark.parametrize(
    ("others", "codes"),
    [
        (range(20, 60), [-999, -999]),
        (range(600, 2000, 50), [-200, -200]),
        ([1, 2, 3, 4, 5] * 2, [99, 99]),
        (range(-20, 30), [-9999, -9999, -8888, 9999]),
        (range(100, 120), [-1, -1]),
    ],
)
def test_a_code_for_a_missing_value_is_named_and_can_be_kept(read, others, codes):
    with pytest.raises(InvalidInput, match=f"--missing '{codes[0]}'"):
        column(read, [*others, *codes])
    assert column(read, [*others, *codes], missing=["x="]).x[-1] == codes[-1]


@pytest.mark.parametrize(
    "cells", [[*range(1, 100), 99], [-1, -1, *range(20)], [0, 0, *range(90, 99)]]
)
def test_ordinary_extremes_are_no_codes(read, cells):
    assert column(read, cells).x[:, 0].tolist() == cells


ROWS = "kind,size,price\n" + "".join(f"{k},{n},{n * n}.5\n" for n, k in enumerate("abcabc", 1))


@pytest.mark.parametrize(
    ("last", "is_data"),
    [
        ("Total,21,94", False),
        ("Summe,21,94", False),
        (",,94", False),
        ("Average,3.5,15.67", False),
        ("Average,5,20", True),
        ("Total,5,20", True),
        ("a,21,7", True),
        ("d,,15.67", True),
    ],
)
def test_a_last_row_is_a_total_only_if_its_numbers_say_so(read, last, is_data):
    table = read(ROWS + last)
    assert len(table.x) == 6 + is_data
    assert is_data or "Left out line 8" in table.remarks[0]
    assert len(read(ROWS + last + "\nb,1,1").x) == 8


@pytest.mark.parametrize(
    "last", ["New York,", "Rio Grande do Sul,", "New York", "Average,2", ",NA"]
)
def test_every_test_row_is_kept(read, last):
    assert len(read(f"kind,size\na,1\nb,3\n{last}\n", schema=read(ROWS).schema).x) == 3


@pytest.mark.parametrize(
    ("training", "test", "expected"),
    [
        ("2.458|1.000,5", "x\n2.500", 2500),
        ("2.458|1.5", "x\n2.500", 2.5),
        ("2,5|1,5", "x\n2,500", 2.5),
        ("2,5|1,5", "x,z\n2.500,0.5", 2.5),
        ("2,5|1,5", "x,z\n2.500,1", "--decimal"),
        ("2,5|1,5", "x\n2.5", 2.5),
        ("2,5|1,5", "x\n7.25\n2.500", "line 3, .* --decimal"),
        ("2,5|1,5", "x;z\n2.500;0.5", "--decimal"),
        ("30%|40%", "x\n30", "in %"),
        ("30|40", "x\n30%", "plain numbers"),
        ("3k|4k", "x\n3000", "in k"),
        ("13/01/1970|14/01/1970", "x\n02/01/1970", 1),
        ("13/01/1970|14/01/1970", "x\n1970-01-02", 1),
        ("13/01/1970|14/01/1970", "x\n01/13/1970", "day-first dates"),
        ("13/01/1970|14/01/1970", "x,z\n02/01/1970,1", "--dates"),
        ("1970-01-13|1970-01-14", "x\n01/13/1970", 12),
        ("1970-01-13|1970-01-14", "x\n25570", "calendar dates"),
    ],
)
def test_the_test_file_is_read_as_the_training_file_was(read, training, test, expected):
    rows = [f"{cell};{n}" for n, cell in enumerate(training.split("|"))]
    schema = read("\n".join(["x;price", *rows])).schema
    if isinstance(expected, str):
        with pytest.raises(InvalidInput, match=expected):
            read(test, schema=schema)
    else:
        assert read(test, schema=schema).x.tolist() == [[expected]]


def test_a_named_decimal_mark_settles_a_test_file_that_was_saved_otherwise(read):
    schema = read("x;price\n2,5;1\n1,5;2").schema
    table = read('x\n2.500\n""\n7', schema=schema, decimal="point")
    np.testing.assert_array_equal(table.x[:, 0], [2.5, np.nan, 7])


def test_a_row_that_is_a_sum_by_chance_is_kept(read):
    rows = [f"name {n},{int(n in (2, 7))},{'ab'[n % 2]}" for n in range(8)]
    assert len(read("\n".join(["name,flag,price", *rows])).x) == 8


def test_names_that_differ_in_case_are_two_columns(read):
    schema = read("x,X,price\n1,2,3\n4,5,6").schema
    assert read("X,x\n2,1", schema=schema).x.tolist() == [[1, 2]]
    with pytest.raises(InvalidInput, match="no column named 'x'"):
        read("X\n2", schema=schema)


def test_a_name_is_found_however_its_words_are_joined(read):
    schema = read("bill_length,Sale Price\n1,2\n4,5", target="sale_price").schema
    assert read("BillLength\n2", schema=schema).x.tolist() == [[2]]


def test_a_schema_is_plain_data(read):
    schema = read("day,kind,price\n31/01/2024,a,$1.5\n1/2/2024,b,2\n1/3/2024,a,3").schema
    written = json.loads(json.dumps(dataclasses.asdict(schema)))
    assert [column["reading"] for column in written["features"] + written["targets"]] == [
        {"kind": "date", "order": "day-first"},
        {"kind": "category", "levels": ["a", "b"]},
        {"kind": "number", "decimal": "point", "unit": "", "currency": "$"},
    ]


def test_a_row_longer_than_the_csv_modules_longest_cell_reads(read):
    values = np.random.default_rng(0).normal(size=(3, 7000))
    header = ",".join([*(f"x{n}" for n in range(6999)), "price"])
    table = read("\n".join([header, *(",".join(map(repr, row)) for row in values.tolist())]))
    assert np.array_equal(np.column_stack([table.x, table.y]), values)


PIECES = [*',;\t\n\r" .-%e()\0é', "price", "size", "1", "23", "456", "NA", "total", "kg"]


@settings(max_examples=200)
@given(edits=st.lists(st.tuples(st.integers(0, 70), st.integers(0, 9), st.sampled_from(PIECES))))
def test_a_mangled_file_gives_a_table_or_one_of_our_errors(read, edits):
    content, schema = CLEAN, read(CLEAN).schema
    for start, length, piece in edits:
        content = content[:start] + piece + content[start + length :]
    for given_schema in None, schema:
        with contextlib.suppress(InvalidInput):
            table = read(content, schema=given_schema)
            assert len(table.x) == len(table.y) > 0 and not np.isinf(table.x).any()
