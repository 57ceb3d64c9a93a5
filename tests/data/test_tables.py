"""Label tables beside images: every way to save one gives the same labels, or a message that names the cause."""

import cProfile
import csv
import io
import json
import pstats
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor import InputError
from auditor.core import limits
from auditor.core.text import decode_text, lines
from auditor.data.label_tables import Finder, read_label_table
from auditor.data.sources import open_samples
from tests.data.pictures import (
    AS_NUMBERS,
    CLASSES,
    COUNT,
    LABELS,
    NAMES,
    NUMBERS,
    PIXELS,
    class_folders,
    class_label,
    flat,
    labels_of,
    parquet,
    pixels_of,
    png,
    rows,
    write,
)

ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"])
PAIRS = list(zip(NAMES, LABELS, strict=True))
RECORDS = [{"file_name": name, "label": label} for name, label in PAIRS]
COCO = {
    "images": [{"id": n + 50, "file_name": name} for n, name in enumerate(NAMES)],
    "categories": [{"id": n + 1, "name": name} for n, name in enumerate(CLASSES)],
    "annotations": [{"image_id": n + 50, "category_id": k + 1} for n, k in enumerate(NUMBERS)],
}
SCREENED = rows(
    "{name},{number},false,0.1,{number},0.2,0.3,", "path,prediction,flagged,score,recovered_label,orion,ted,x"
)


@settings(max_examples=150)
@given(text=st.text("ab éÄñßøÉœ\u2019\u2013€,\n", max_size=12), encoding=ENCODINGS)
def test_short_western_texts_decode_however_they_were_saved(text, encoding):
    text = text.replace("Ä", "Äp").replace("É", "Ét").replace("ß", "ße").replace("é", "ée").replace("ñ", "ña")
    assert decode_text("names.txt", text.encode(encoding)) == text


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf8_is_never_taken_for_anything_else(text):
    assert decode_text("texts.txt", text.encode()) == text


def test_a_list_of_names_is_trimmed_and_composed():
    assert lines(" Mo\u0308we \r\n\r\ncat") == ["Möwe", "cat"]


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=ENCODINGS,
    header=st.sampled_from([None, ("file", "label"), ("Image", "CLASS"), ("photo", "animal")]),
    title=st.booleans(),
    blank_rows=st.booleans(),
    row_numbers=st.booleans(),
    swapped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    path=st.sampled_from(["img/{}.png", "{}.png", "C:\\data\\img\\{}.PNG", "./img/{}.png"]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    separator, line_end, encoding, header, title, blank_rows, row_numbers, swapped, quoting, path
):
    if not Path("set").exists():
        flat("set/img")
    labels = [label.replace("cat", "cat, tabby") for label in LABELS]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["Labels, January"], []] * title)
    body = [(n, path.format(n), label) for n, label in enumerate(labels)]
    for number, *cells in ([("", *header)] if header else []) + body:
        writer.writerows([[number] * row_numbers + cells[:: -1 if swapped else 1], *[["", ""]] * blank_rows])
    found = open_samples(write("set/labels.csv", text.getvalue().encode(encoding)).parent)
    assert ([sample.label for sample in found.samples], found.skipped) == (labels, {})


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("_classes.csv", rows("{name}, {hot[0]}, {hot[1]}, {hot[2]}", "filename, " + ", ".join(CLASSES)), LABELS),
        ("truth.csv", rows("{n},{hot[0]}.0,{hot[1]}.0,{hot[2]}.0", "image," + ",".join(CLASSES)), LABELS),
        ("hot.txt", rows("{name}\t{hot[0]}\t{hot[1]}\t{hot[2]}"), AS_NUMBERS),
        ("hot.txt", rows("{name} {hot[0]} {hot[1]} {hot[2]}"), AS_NUMBERS),
        ("letters.csv", rows("{name},{hot[0]},{hot[1]},{hot[2]}", "file,X,Y,Z"), ["XYZ"[n] for n in NUMBERS]),
        ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS)), LABELS),
        ("data.json", json.dumps(RECORDS, indent=2), LABELS),
        ("data.json", json.dumps(dict(PAIRS)), LABELS),
        ("data.json", json.dumps({"file": NAMES, "label": NUMBERS}), AS_NUMBERS),
        ("dataset.json", json.dumps({"labels": PAIRS}), LABELS),
        ("_annotations.coco.json", json.dumps(COCO), LABELS),
        ("val_annotations.txt", rows("{name}\t{label}\t{n}\t{number}\t44\t6{number}"), LABELS),
        ("val.txt", rows("{name} {label} 0 0 8 8"), LABELS),
        ("val.txt", rows("{name} {number} 0 0 8 8"), AS_NUMBERS),
        ("val.txt", rows("{name} {number} 0.5 0.{n} 0.2 0.25"), AS_NUMBERS),
        ("_annotations.txt", rows("{name} {n},{hot[0]},30,3{hot[1]},{number}"), AS_NUMBERS),
        ("_annotations.csv", rows("{name},{n},1,30,40,{label}\n{name},0,0,5,5,{label}"), LABELS),
        ("boxes.csv", rows("{name},{n},{hot[0]},8,8,{label}", "file,x,y,w,h,class"), LABELS),
        ("train.csv", rows("{n},{label},test,64", "id,breed,split,width"), LABELS),
        ("list.txt", rows("{label} {name}"), LABELS),
        ("labels.txt", rows("{label}"), LABELS),
        ("savetxt.csv", rows("{name},{number:.18e}"), AS_NUMBERS),
        ("typed.csv", rows("{name},{label}").replace("1.png,cat", "1.png,CAT."), LABELS),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_every_form_of_label_file(name, content, expected):
    flat()
    assert labels_of(write(f"set/{name}", content)) == labels_of("set") == expected
    assert labels_of(shutil.make_archive("archive", "zip", "set")) == expected


def test_a_one_hot_table_gives_tags_and_the_order_of_the_classes():
    flat()
    found = open_samples(write("set/a.csv", rows("{name},{hot[0]},{hot[1]},{hot[2]},0", "file,cat,sea lion,Möwe,ox")))
    assert found.class_names == (*CLASSES, "ox")
    assert [sample.tags for sample in found.samples] == [(label,) for label in LABELS]


def test_a_multi_hot_table_gives_tags_and_no_labels():
    flat()
    found = open_samples(write("set/a.csv", "file,sky,sea\n0.png,1,1\n1.png,0,0\n2.png,FALSE,TRUE\n"))
    assert [(s.label, s.tags) for s in found.samples] == [(None, ("sky", "sea")), (None, ()), (None, ("sea",))]
    assert found.notes == ["a.csv is read as a multi-label set, since 0.png has 2 labels."]


@pytest.mark.parametrize("slip", ["n/a", "", "about 1"])
def test_a_slip_in_a_one_hot_table_costs_only_its_row(slip):
    flat()
    table = rows("{name},{hot[0]},{hot[1]},{hot[2]}", "file," + ",".join(CLASSES))
    assert labels_of(write("set/a.csv", table.replace("0,0,1", f"0,0,{slip}", 1))) == [None, *LABELS[1:]]


def test_each_split_has_its_own_table_and_the_same_file_names():
    for split, template in (("test", '"{label}"'), ("train", '"ox"')):
        flat(f"set/wrapped/deep/{split}")
        write(f"set/wrapped/deep/{split}/metadata.jsonl", rows(f'{{{{"file_name": "{{name}}", "label": {template}}}}}'))
    assert labels_of("set") == LABELS + ["ox"] * COUNT


def test_a_table_means_the_folder_of_its_own_name_and_a_submission_is_no_truth():
    flat("set/train")
    flat("set/test")
    write("set/train.csv", rows("{n},{label}", "id,label"))
    write("set/sample_submission.csv", rows("test/{name},cat", "id,label"))
    assert labels_of("set") == [None] * COUNT + LABELS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cat/cat_boxes.txt", rows("{name}\t{n}\t0\t63\t6{number}")),
        ("annotations.txt", rows("{name}\t{n}\t0\t63\t6{number}")),
        ("metadata.jsonl", rows('{{"file_name": "{name}", "text": "photo {n}", "by": "{hot[0]}"}}')),
        ("sizes.csv", rows("{name},6{hot[0]},64,train", "file,width,height,split")),
        ("metadata.jsonl", "{broken"),
    ],
    ids=range(5),
)
def test_files_about_something_else_leave_class_folders_alone(name, content):
    class_folders()
    write(f"set/{name}", content)
    assert sorted(labels_of("set")) == sorted(LABELS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", SCREENED),
        ("labels.csv", SCREENED.replace(",", ";").encode("utf-16")),
        ("rows.json", json.dumps({"rows": [{"path": n, "label": 1} for n in NAMES], "schema": 1, "model": {}})),
        ("README.txt", "Look at\n3.png first\n"),
        ("config.json", "{broken"),
    ],
    ids=range(5),
)
def test_our_own_results_and_stray_files_are_no_labels(name, content):
    flat()
    write(f"set/{name}", content)
    found = open_samples("set")
    assert ([sample.label for sample in found.samples], found.notes) == ([None] * COUNT, [])


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("files.txt", rows("{name}"), "files.txt names the images, but none"),
        ("sums.txt", rows("{n:032x}  {name}"), "sums.txt names the images, but none"),
        ("3.txt", "0 0.5 0.5 0.2 0.2", "not read from 3.txt"),
    ],
    ids=range(3),
)
def test_a_set_without_labels_says_what_else_was_there(name, content, note):
    flat()
    write(f"set/{name}", content)
    found = open_samples("set")
    assert [sample.label for sample in found.samples] == [None] * COUNT
    assert note in found.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "0.png,cat\n0.png,dog", "two labels"),
        ("a.csv", "file,colour,age\n0.png,red,1\n1.png,red,2\n2.png,blue,2", r"holds the labels \(colour, age\)"),
        ("a.csv", "x.png,cat", "no row of a.csv names one of the images"),
        ("a.csv", '0.png,"cat\n1.png,dog\n', "line 1: a quote is not closed"),
        ("a.csv", "0.png,cat".encode("utf-16-le"), "save it as UTF-8"),
        ("labels.txt", rows("{label}") + "cat", "13 lines for 12 images"),
        ("cvat.xml", rows('<image name="{name}"><tag label="{label}"/></image>'), "cvat.xml may hold the labels"),
        ("export.json", json.dumps([{"data": {"image": name}} for name in NAMES]), "export.json may hold the labels"),
        ("truth.xlsx", "PK", "truth.xlsx may hold the labels"),
    ],
    ids=range(9),
)
def test_a_label_file_that_cannot_be_used_names_the_cause(name, content, message):
    flat()
    write(f"set/{name}", content)
    with pytest.raises(InputError, match=message):
        open_samples("set")


def test_a_name_that_fits_two_images_and_our_own_csv_are_refused():
    flat("set/a")
    flat("set/b")
    for content, message in (("0.png,cat", "could be a/0.png or b/0.png"), (SCREENED, "a result that bdaudit wrote")):
        with pytest.raises(InputError, match=message):
            open_samples(write("set/table.csv", content))


def test_two_tables_about_the_same_images():
    flat()
    write("set/labels.csv", rows("{name},{label}", "file,label"))
    write("set/answers.csv", rows("{name},{hot[0]}", "file,prediction"))
    write("set/numbers.csv", rows("{name},{number}", "file,label"))
    assert labels_of("set") == LABELS
    write("set/older.csv", rows("{name},{hot[0]}", "file,label"))
    with pytest.raises(InputError, match="label the images differently"):
        open_samples("set")


@pytest.mark.parametrize(
    ("content", "gone"), [("gone.png,1\n0.png,1.0\nTotal,2", "gone.png"), ("id,y\n77,1\n0,1", "77")]
)
def test_a_row_for_a_missing_image_is_reported(content, gone):
    flat()
    found = open_samples(write("set/a.csv", content))
    assert ([(s.name, s.label) for s in found.samples], list(found.skipped)) == ([("0.png", "1")], [gone])


def test_a_list_of_classes_gives_their_order():
    class_folders()
    write("set/classes.txt", "\r\n".join(CLASSES).encode("cp1252"))
    assert open_samples("set").class_names == CLASSES


def test_parquet_with_the_images_inside():
    images = [{"bytes": png(pixels), "path": None} for pixels in PIXELS]
    for name, part, labels in (
        ("test-00000-of-00001", slice(3), [-1] * 3),
        ("validation-00000-of-00002", slice(5), NUMBERS[:5]),
        ("validation-00001-of-00002", slice(5, None), NUMBERS[5:]),
        ("train-00000-of-00001", slice(None), NUMBERS),
    ):
        parquet(f"set/data/{name}.parquet", {"img": images[part], "label": labels}, label=class_label())
    write("set/figure.png", png(PIXELS[0]))
    for source in ("set", "set/data/train-00000-of-00001.parquet"):
        found = open_samples(source)
        assert (pixels_of(found) == PIXELS).all()
        assert ([sample.label for sample in found.samples], found.class_names) == (LABELS, CLASSES)
    assert open_samples("set").notes == ["Only the validation split was used."]


def test_parquet_that_names_the_images():
    flat()
    parquet("set/metadata.parquet", {"file_name": NAMES, "label": LABELS})
    assert labels_of("set") == labels_of("set/metadata.parquet") == LABELS


def test_a_table_past_the_limits_is_refused(monkeypatch):
    flat()
    monkeypatch.setattr(limits, "TABLE_CELLS", 100)
    monkeypatch.setattr(limits, "PARQUET_BYTES", 50_000)
    for source in (
        write("set/wide.csv", rows("{name},1") + "," * 20 + "x"),
        write("set/keys.jsonl", rows('{{"file": "{name}", "key{n}": 1}}')),
        parquet("set/long.parquet", {"file": NAMES * 9}),
        parquet("set/packed.parquet", {"file": ["a" * 10_000] * 9}),
    ):
        with pytest.raises(InputError, match="give a part of it"):
            open_samples(source)


def test_reading_is_linear():
    def calls(count):
        names = [f"images/{n}.png" for n in range(count)]
        data = "".join(f"{n}.png c{n % 7} 0 0 5 5\n" for n in range(count)).encode()
        with cProfile.Profile() as profile:
            assert len(read_label_table("val.txt", data, Finder(names)).truths) == count
        return pstats.Stats(profile).total_calls

    assert calls(3_000) < 11 * calls(300)
