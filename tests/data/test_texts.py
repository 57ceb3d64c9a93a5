import csv
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor import InputError
from auditor.data.texts import open_texts

texts = st.lists(
    st.text("ab é,;|\t\"'\n字\u2028", min_size=1).map(lambda text: f"x{text}y".replace("\t\n", "")), min_size=1
)


def read(name):
    return [(sample.read(), sample.label) for sample in open_texts(name).samples]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=texts, separator=st.sampled_from(",;|"), ending=st.sampled_from(["\n", "\r\n"]), title=st.booleans())
def test_a_table_and_json_lines_give_back_what_was_saved(texts, separator, ending, title):
    rows = [(text, str(n % 2)) for n, text in enumerate(texts)]
    with Path("set.csv").open("w", newline="", encoding="utf-8-sig") as file:
        head = [["Our reviews"], []] * title + [["id", " TEXT", "Label"]]
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows(
            [*head, *((7, *row) for row in rows), []]
        )
    Path("set.jsonl").write_text("".join(json.dumps({"label": int(y), "sentence": t}) + "\n" for t, y in rows))
    assert read("set.csv") == read("set.jsonl") == rows


@pytest.mark.parametrize("first", ['"quoted" at the start', '"never closed'])
def test_a_tsv_with_bare_quotes(first):
    Path("set.tsv").write_text(f'sentence\tlabel\n{first}\t1\nends in a quote"\t0\n')
    assert read("set.tsv") == [(first, "1"), ('ends in a quote"', "0")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\ngood, fine,1\n", "line 2, has more cells"),
        ("a.csv", b"review,comment\na,b\n", "could be the text"),
        ("a.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{', "line 2"),
        ("a.txt", b"\n", "holds no texts"),
    ],
)
def test_a_file_that_is_ambiguous_names_the_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_texts(name)
