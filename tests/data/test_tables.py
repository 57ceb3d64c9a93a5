import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from auditor import InputError
from auditor.data.tables import decode_text, read_table

LABELS = {f"img/{n}.png": label for n, label in enumerate(["cat", "sea lion", "cat", "a, b", "7", "7"])}


@given(
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    bom=st.booleans(),
    header=st.sampled_from([None, ("file", "label"), ("Image", "CLASS")]),
    title=st.booleans(),
    blank_rows=st.booleans(),
    row_numbers=st.booleans(),
    swapped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    path=st.sampled_from(["img/{}.png", "{}.png", "C:\\data\\img\\{}.PNG", "./img/{}.png"]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    separator, line_end, bom, header, title, blank_rows, row_numbers, swapped, quoting, path
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["Labels, January"], []] * title)
    rows = [("", *header)] * bool(header) if header else []
    rows += [(n, path.format(n), label) for n, label in enumerate(LABELS.values())]
    for number, *cells in rows:
        writer.writerows([[number] * row_numbers + cells[:: -1 if swapped else 1], *[["", ""]] * blank_rows])
    table = read_table("labels.csv", decode_text("labels.csv", ("\ufeff" * bom + text.getvalue()).encode()), LABELS)
    assert (table.labels, table.missing) == (LABELS, [])


def test_a_row_for_a_missing_image_is_reported():
    table = read_table("labels.csv", "gone.png,1\n0.png,1.0\n", ["0.png"])
    assert (table.labels, table.missing) == ({"0.png": "1"}, ["gone.png"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/0.png,cat\na/0.png,dog", "two labels"),
        ("0.png,cat", "could be a/0.png or b/0.png"),
        (
            "file,colour,size\na/0.png,red,1\nb/0.png,red,2\n1.png,blue,2",
            r"which column holds the labels \(colour, size\)",
        ),
    ],
)
def test_an_ambiguous_table_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_table("labels.csv", text, ["a/0.png", "b/0.png", "1.png"])


def test_text_that_is_not_utf8_is_refused():
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode_text("labels.csv", "a.png,é".encode("utf-16"))
