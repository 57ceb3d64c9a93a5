import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor import InputError
from auditor.data.texts import open_texts
from tests.data.pictures import class_label, parquet, write

texts = st.lists(
    st.text("ab é,;|\t\"'\n字\u2028", min_size=1).map(lambda text: f"x{text}y".replace("\t\n", "")), min_size=1
)
ROWS = [("Très bien, merci", "1"), ("no", "0")]
RECORDS = [{"text": text, "label": int(label)} for text, label in ROWS]


def read(source):
    return [(sample.read(), sample.label) for sample in open_texts(source).samples]


def tags(source):
    found = open_texts(source)
    return [sample.tags for sample in found.samples], found.class_names


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=texts,
    separator=st.sampled_from(",;|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_format_gives_back_what_was_saved(texts, separator, ending, title, encoding):
    rows = [(text, str(n % 2)) for n, text in enumerate(texts)]
    with Path("set.csv").open("w", newline="", encoding=encoding) as file:
        head = [["Our reviews"], []] * title + [["id", " TEXT", "Label"]]
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows(
            [*head, *((7, *row) for row in rows), []]
        )
    records = [{"label": int(label), "sentence": text} for text, label in rows]
    write("set.jsonl", ending.join(json.dumps(record, ensure_ascii=False) for record in records).encode(encoding))
    write("set.json", json.dumps(records, indent=1))
    parquet("set.parquet", {"text": texts, "label": [record["label"] for record in records]})
    assert read("set.csv") == read("set.jsonl") == read("set.json") == read("set.parquet") == read(records) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "sep=;\r\ntext;label\r\nTrès bien, merci;1,0\r\nno;0\r\n".encode("cp1252")),
        ("a.csv", 'text , label\n"Très bien, merci" , 1\ntext , label\n"no" , 0'),
        ("a.txt", 'text\tlabel\r\n"Très bien, merci"\t1\r\nno\t0\r\n'.encode("utf-16")),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", json.dumps({"text": {"0": ROWS[0][0], "1": "no"}, "label": {"0": 1, "1": 0}})),
        ("a.json", json.dumps({"columns": ["text", "label"], "index": [0, 1], "data": ROWS})),
    ],
    ids=range(6),
)
def test_tables_as_excel_and_pandas_save_them(name, content):
    assert read(write(name, content)) == ROWS


def test_a_single_column_keeps_its_commas():
    assert read(write("a.csv", "Our reviews\nreview text\ngood, fine\n")) == [("good, fine", None)]


def test_plain_lines_are_texts_and_are_named_by_line():
    found = open_texts(write("a.txt", "Review, please\n\n e\u0301, 1\n"))
    assert [(s.name, s.read(), s.label) for s in found.samples] == [
        ("a.txt:1", "Review, please", None),
        ("a.txt:3", "e\u0301, 1", None),
    ]
    assert [s.name for s in open_texts(write("a.jsonl", '"one"\n\n"two"\n')).samples] == ["a.jsonl:1", "a.jsonl:3"]


@pytest.mark.parametrize("first", ['"quoted" at the start', '"never closed'])
def test_a_tsv_with_bare_quotes(first):
    Path("set.tsv").write_text(f'sentence\tlabel\n{first}\t1\nends in a quote"\t0\n')
    assert read("set.tsv") == [(first, "1"), ('ends in a quote"', "0")]


@pytest.mark.parametrize(
    "header",
    [
        "sentence1,sentence2",
        "Premise,Hypothesis",
        "question1,question2",
        "question,sentence",
        "text,text_pair",
        "text_a,text_b",
    ],
)
def test_sentence_pairs(header):
    swapped = ",".join(reversed(header.split(",")))
    expected = [(("a", "b"), "1"), (("c", "d"), "0")]
    assert read(write("a.csv", f"{header},label\na,b,1\nc,d,0\n")) == expected
    assert read(write("a.csv", f"gold_label,{swapped}\n1,b,a\n0,d,c\n")) == expected


def test_python_lists():
    assert read(["a", "b"]) == read(("a", "b")) == [("a", None), ("b", None)]
    assert read((["a", "b"], np.array([1, 0]))) == read([("a", 1), ("b", 0)]) == [("a", "1"), ("b", "0")]
    assert read([("a", "b"), ("c", "d")]) == [(("a", "b"), None), (("c", "d"), None)]
    assert read(([("a", "b")], ["same"])) == [(("a", "b"), "same")]
    for source in (5, [1, 2], (["a"], [1, 2]), []):
        with pytest.raises(InputError, match=r"texts|labels"):
            open_texts(source)


def test_minus_one_is_no_label_unless_it_is_one_of_two_classes():
    assert [label for _, label in read((["a", "b", "c"], [-1, 0, 1]))] == [None, "0", "1"]
    assert [label for _, label in read((["a", "b"], [-1, 1]))] == ["-1", "1"]


def test_tags():
    jigsaw = "id,comment_text,toxic,threat,insult\na1,x,1,0,1\nb2,y,0,0,0\nc3,z,-1,-1,-1\n"
    assert tags(write("a.csv", jigsaw)) == ([("toxic", "insult"), (), None], ("toxic", "threat", "insult"))
    named = '{"text": "x", "labels": ["joy", "fear"]}\n{"text": "y", "labels": []}\n'
    assert tags(write("a.jsonl", named)) == ([("joy", "fear"), ()], None)
    assert tags((["x", "y"], [[1, 0, 1], [0, 0, 0]])) == ([("0", "2"), ()], None)
    emotions = class_label(["joy", "fear"])
    for kind in ({"_type": "Sequence", "feature": emotions}, [emotions]):
        parquet("a.parquet", {"text": ["x", "y"], "labels": [[0, 1], [1]]}, labels=kind)
        assert tags("a.parquet") == ([("joy", "fear"), ("fear",)], ("joy", "fear"))
    assert read((["x", "y"], [["joy"], ["fear"]])) == [("x", "joy"), ("y", "fear")]


def test_a_folder_of_parquet_splits():
    for split, label in (("test", -1), ("validation", 1), ("train", 0)):
        parquet(f"sst2/{split}-0.parquet", {"sentence": [split], "label": [label]}, label=class_label(["bad", "good"]))
    assert read("sst2") == [("validation", "good")]


def test_a_column_that_may_be_the_labels_is_named():
    assert "If one of mood should" in open_texts(write("a.csv", "text,mood\na,glad\n")).notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\ngood, fine,1\n", "line 2, has more cells"),
        ("a.csv", b"review,comment\na,b\n", "could be the text"),
        ("a.csv", b"one;two\na;b\n", "no text column among one, two"),
        ("a.csv", b'text,label\na,1\n"b,0\nc,1\n', "line 3: a quote is not closed"),
        ("a.txt", "text".encode("utf-16-le"), "save it as UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{', "line 2"),
        ("a.jsonl", b'{"text": "a"}\n{"text": {}}', "line 2, has something else"),
        ("a.parquet", b"PAR1", "not a Parquet file"),
        ("a.txt", b"\n", "holds no texts"),
    ],
)
def test_a_file_that_is_ambiguous_names_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        open_texts(write(name, content))
