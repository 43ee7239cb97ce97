import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widthwise import InvalidInput
from widthwise.tables.reading.table import Reading, read_test_table, read_training_table

CLEAN = "size,kind,price\n1.5,oak,1200.5\n2.25,elm,-30\n3,oak,4\n0.5,elm,8\n"
X = [[1.5, 0, 1], [2.25, 1, 0], [3, 0, 1], [0.5, 1, 0]]
Y = [1200.5, -30, 4, 8]
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(content, target="price", schema=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        reading = Reading([target], **options)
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
        ("x,price\n1,12%\n2,1e-3", {}, [0.12, 0.001]),
    ],
)
def test_an_ambiguous_mark_follows_the_rest_of_the_file(read, content, options, expected):
    assert read(content, **options).y.tolist() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("2.25", "about 2"), "line 3, column 'size' holds 'about 2'"),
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


PIECES = [*',;\t\n\r" .-%e()\0é', "price", "size", "1", "23", "456", "NA", "total", "kg"]


@settings(max_examples=400)
@given(edits=st.lists(st.tuples(st.integers(0, 70), st.integers(0, 9), st.sampled_from(PIECES))))
def test_a_mangled_file_gives_a_table_or_one_of_our_errors(read, edits):
    content, schema = CLEAN, read(CLEAN).schema
    for start, length, piece in edits:
        content = content[:start] + piece + content[start + length :]
    for given_schema in None, schema:
        with contextlib.suppress(InvalidInput):
            table = read(content, schema=given_schema)
            assert len(table.x) == len(table.y) > 0 and not np.isinf(table.x).any()
