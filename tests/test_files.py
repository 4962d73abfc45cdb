"""A user's own files, from bytes to tensors."""

import gzip
import json
import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import COLOURS, picture
from PIL import Image

import ndf
from ndf.data import overlap
from ndf.data.encoding.images import ImageEncoder
from ndf.data.reading import memory, sources
from ndf.data.reading.formats import read_file
from ndf.data.reading.rows import Layout
from ndf.data.tables.columns import choose_label

REAL = Path(os.environ.get("NDF_DATA", "data"))
DICE = random.Random(0)
PEOPLE = [
    {
        "age": DICE.randint(18, 60) if row != 3 else None,
        "income": DICE.randint(2000, 20_000) / 4,
        "city": DICE.choice(["Paris", "New York", "Köln"]),
        "joined": f"2024-0{DICE.randint(1, 9)}-{DICE.randint(10, 28)}",
        "label": ("no", "yes")[row % 2],
    }
    for row in range(40)
]


def lines(rows=PEOPLE, separator=",", gap="", **spellings):
    def cell(name, value):
        return gap if value is None else spellings.get(name, str)(value)

    body = (separator.join(cell(*item) for item in row.items()) for row in rows)
    return "\n".join([separator.join(rows[0]), *body]) + "\n"


def prints(data):
    return data.classes, data.train.fingerprint(), data.load_test().fingerprint()


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "bom-crlf.csv": "\ufeff" + lines().replace("\n", "\r\n"),
    "semicolons.csv": lines(separator=";", income=european),
    "tabs.tsv": lines(separator="\t", gap="NA"),
    "spaces.csv": lines(separator=", ", gap="?", city='"{}"'.format),
    "money.csv": lines(income='"${:,.2f}"'.format),
    "title.csv": "People, May 2024\n\n" + lines(),
    "padded-title.csv": "People,,,,\nExported,today,,,\n,,,,\n" + lines(),
    "blank-rows.csv": lines().replace("yes\n", "yes\n\n,,,,\n  \n"),
    "trailing.csv": lines().replace("\n", ",\n"),
    "case.csv": lines(city=str.upper).replace("label", "Label").replace("yes", "YES", 1),
    "dates.csv": lines(joined=lambda day: ".".join(day.split("-")[::-1])),
    "us-dates.csv": lines(joined=lambda day: f"{day[6]}/{day[8:]}/{day[:4]} 9:30 AM"),
    "index.csv": lines([{"": row, **person} for row, person in enumerate(PEOPLE)]),
    "ids.csv": lines([{"ref": f"x{row}", "n": 100 + 7 * row, **person} for row, person in enumerate(PEOPLE)]),
    "leak.csv": lines([{**person, "code": "AB"[person["label"] == "no"]} for person in PEOPLE]),
    "packed.csv.gz": gzip.compress(lines().encode()),
    "rows.jsonl": "\n\n".join(map(json.dumps, PEOPLE)),
    "nan.jsonl": "\n".join(map(json.dumps, PEOPLE)).replace("null", "NaN"),
    "mixed.jsonl": "\n".join(map(json.dumps, PEOPLE)).replace("null", '"n/a"'),
    "array.json": json.dumps(PEOPLE, indent=1),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(write, name):
    assert prints(ndf.load_data(write(SAVED[name], name))) == prints(ndf.load_data(write(lines())))


def test_parquet_and_a_file_with_no_header_read_as_the_clean_one(write, tmp_path):
    clean = prints(ndf.load_data(write(lines())))
    pq.write_table(pa.Table.from_pylist(PEOPLE), tmp_path / "data.parquet")
    assert prints(ndf.load_data(tmp_path / "data.parquet")) == clean
    assert prints(ndf.load_data(write(lines().partition("\n")[2], "bare.csv"), label="5")) == clean


def test_a_table_is_scaled_by_its_training_rows_and_shown_as_it_was(write):
    train = write("x,colour,label\n1,red,a\n2,Red,b\n3,,a\n4,?,b\n5,blue,a\n,red,b\n")
    data = ndf.load_data(train, test=write("label,colour,x\nb,green,1000\n", "test.csv"))
    scaled = np.arcsinh(np.array([-2, -1, 0, 1, 2, 0, 997]) / (2 / 1.349))
    rest = [[0, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0], [1, 1, 0], [0, 0, 0]]
    with pytest.warns(UserWarning, match="only unseen values, such as 'green'"):
        inputs = torch.cat([data.train.inputs, data.load_test().inputs])
    assert inputs.dtype == torch.float32 and np.allclose(inputs, np.column_stack([scaled, rest]))
    shown = [data.encoder.show(inputs[row]) for row in (3, 5, 6)]
    assert shown == ["x: 4, colour: ?", "x: ?, colour: red", "x: 1000, colour: (rare)"]


def test_the_choices_are_noted_and_options_override_them(write):
    path = write(SAVED["ids.csv"].replace(str(PEOPLE[0]["income"]), "ask me", 1))
    notes = " ".join(ndf.load_data(path).notes)
    for said in ("ref, n: looks like an identifier", "Label: column label", "'ask me'", "Held out 8 of 40"):
        assert said in notes
    chosen = ndf.load_data(path, label="City", inputs=["n,age"])
    assert chosen.classes == ("Köln", "New York", "Paris") and chosen.encoder.layout.inputs == ["n", "age"]


def test_categories_are_capped(write):
    rows = [{"shop": f"s{row % 100}", "x": row % 7, "label": row % 3} for row in range(1000)]
    assert ndf.load_data(write(lines(rows))).train.inputs.shape[1] == 48 + 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("text,label\n", "a header but no rows"),
        (lines().encode("latin-1"), "not UTF-8 text; pass --encoding"),
        (lines().replace("label", "bought"), "pass --label: age, income, city, joined, bought"),
        (lines().replace("yes\n", "yes,more\n", 1), "line 3 has 6 cells"),
        (lines() + lines(), "line 42 repeats the header"),
        ('text,label\nfine,a\n"open,b\nlost,a\nlost "too",b\n', "line 3: a quote mark opens"),
        ("file,label\na.png,cat\nb.png,dog\n", "line 2: there is no image 'a.png'"),
        ("Survey, May\n" + lines([{"review": row, "mood": row % 2} for row in range(30)]), "a header too"),
        ("text,label\n,a\n!!,b\n", "has no words"),
        ("x,x,label\n1,2,a\n", "more than one column named 'x'"),
        ("x;z;label\n1,250;1;a\n900;2;b\n", "'1,250' could have a decimal mark.*--decimal"),
        ("day,x,label\n01/02/2024,1,a\n03/04/2024,2,b\n", "day or the month first"),
        ("kind,2023\na,1\na,2\nb,3\nb,4\n", "--header or --no-header"),
        (lines([{"x": row % 3, "target": row / 7} for row in range(50)]), "is continuous"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(write, content, message):
    with pytest.raises(ndf.NdfError, match=message):
        ndf.load_data(write(content))


@pytest.mark.parametrize(("decimal", "shown"), [("comma", "x: 1.25"), ("point", "x: 1250")])
def test_the_decimal_option_settles_a_number(write, decimal, shown):
    data = ndf.load_data(write("x;label\n1,250;a\n9;b\n"), decimal=decimal)
    assert data.encoder.show(data.train.inputs[0]) == shown


def test_stray_quote_marks_in_tsv_swallow_nothing(write):
    texts = ['"Open and never', "closed here", 'but here"', '"Quoted" at first']
    for count in (3, 4):
        path = write("".join(f"ham\t{text}\n" for text in texts[:count]), "sms.tsv")
        assert read_file(path, "train", Layout()).columns["2"].to_pylist() == texts[:count]


@pytest.mark.parametrize(
    ("top", "first_line", "names"),
    [
        ("a,,\n", 1, "123"),
        ("Title,,\n", 2, "123"),
        ("kind,x,z\n", 2, ["kind", "x", "z"]),
        ("0,1,2\n", 2, "012"),
    ],
)
def test_the_first_row_is_told_from_a_title_and_a_header(write, top, first_line, names):
    rows = read_file(write(top + "a,1,2\nb,3,4\n" * 3), "train", Layout())
    assert rows.names[0] == first_line and list(rows.columns) == list(names)


def numbered(count=30):
    return [f"word{row} is here,{'ab'[row % 2]}" for row in range(count)]


def test_names_are_the_lines_of_the_examples_that_stay(write):
    text = "Title\n\ntext,label\n" + "\n\n".join(numbered()).replace("word4 is here", '"word4 is\nhere"')
    data = ndf.load_data(write(text))
    firsts = [data.encoder.show(row).split()[0] for row in data.train.inputs]
    assert [text.split("\n")[line - 1].strip('"').split()[0] for line in data.names()] == firsts
    assert len(firsts) == 24 and data.load_test().labels.bincount().tolist() == [3, 3]
    assert {word for word in data.encoder.vocabulary if word.startswith("word")} == set(firsts)


def test_copies_of_a_text_stay_on_one_side(write):
    data = ndf.load_data(write("\n".join(["text,label", *numbered(), *numbered(20)])))
    train, test = ({data.encoder.show(row) for row in part.inputs} for part in (data.train, data.load_test()))
    assert len(train) == 24 and test == {"[?] is here"}


def test_a_rare_class_stays_in_training_and_imbalance_is_noted(write):
    labels = ["common"] * 97 + ["rare"] * 2 + ["lone"]
    data = ndf.load_data(write(lines([{"x": row % 9, "label": name} for row, name in enumerate(labels)])))
    assert data.classes == ("common", "lone", "rare") and data.train.labels.bincount().min() == 1
    assert "'lone'" in data.notes[-2] and "97.0%" in data.notes[-1]


def test_a_test_file_is_opened_late_and_its_new_labels_count_as_wrong(write):
    train, test = write("text,label\ngood,Yes\nbad,No\n"), write(b"\xff", "test.csv")
    data = ndf.load_data(train, test=test)
    with pytest.raises(ndf.NdfError, match="not UTF-8"):
        data.load_test()
    write("label;text\nyes.;good\nmaybe;fine\nNO;bad\n", "test.csv")
    for _ in ("decoded", "cached"):
        with pytest.warns(UserWarning, match="never had the label 'maybe', so 1 example"):
            assert ndf.load_data(train, test=test).load_test().labels.tolist() == [1, -1, 0]
    with pytest.raises(ndf.NdfError, match="training data itself"):
        ndf.load_data(train, test=train)


def test_other_labels_line_up_with_the_whole_file_and_are_no_input(write):
    rows = [{"x": row % 7, "label": row % 2, "crowd": int(row % 3 == 0)} for row in range(30)]
    path = write(lines(rows))
    data = ndf.load_data(path, labels=f"{path}:crowd")
    assert data.train.labels.tolist() == [rows[line - 2]["crowd"] for line in data.names()]
    assert data.encoder.layout.inputs == ["x"]
    assert torch.equal(data.load_test().labels, ndf.load_data(path).load_test().labels)


def test_a_folder_of_files_is_split_by_their_names(write, tmp_path):
    for name, rows in (("train-1", PEOPLE[:15]), ("train-2", PEOPLE[15:30]), ("test", PEOPLE[30:])):
        write(lines(rows), f"people_{name}.csv")
    data = ndf.load_data(tmp_path)
    assert (len(data.train), len(data.load_test()), data.names()[15]) == (30, 10, "people_train-2.csv:2")


def test_npz_holds_images_or_a_table_and_never_a_pickle(tmp_path):
    pixels, labels = np.stack([picture(row % 3, row) for row in range(10)]), np.arange(10) % 2
    floats = pixels.transpose(0, 3, 1, 2) / 255
    np.savez(tmp_path / "a.npz", x_train=floats, y_train=labels[:, None], x_test=pixels[:2], y_test=[1, 0])
    data = ndf.load_data(tmp_path / "a.npz")
    assert np.array_equal(data.train.inputs, pixels) and data.load_test().labels.tolist() == [1, 0]
    np.savez(tmp_path / "b.npz", np.arange(30.0).reshape(10, 3), np.array(["a", "b"])[labels])
    data = ndf.load_data(tmp_path / "b.npz")
    assert data.encoder.show(data.train.inputs[0]).startswith(f"arr_0[0]: {3 * data.names()[0]}, ")
    np.savez(tmp_path / "c.npz", x=pixels, y=labels.astype(object))
    with pytest.raises(ndf.NdfError, match=r"'y'.*not objects"):
        ndf.load_data(tmp_path / "c.npz")


def fill(folder, classes=COLOURS, count=5):
    for colour, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for row in range(count):
            picture(colour, row).save(folder / name / f"{row}.png")
    return folder


def test_an_untidy_image_folder(write, tmp_path):
    fill(tmp_path, ("train", "test", "bus"))  # classes, for all their names
    picture(2, side=40).convert("CMYK").save(tmp_path / "bus" / "big.JPG")
    picture(2).convert("P").save(tmp_path / "bus" / "few.GIF")
    for stray in ("bus/Thumbs.db", "bus/._0.png", "list.csv"):
        write("stray", stray)
    data = ndf.load_data(tmp_path)
    assert data.classes == ("bus", "test", "train") and len(data.train) + len(data.load_test()) == 17
    assert "2 files" in data.notes[0] and "Thumbs.db" in data.notes[0]
    for name, pixels, label in zip(data.names(), data.train.inputs, data.train.labels, strict=True):
        assert name.startswith(data.classes[label])
        assert not name.endswith("png") or np.array_equal(pixels, Image.open(tmp_path / name))
    write((tmp_path / "bus" / "0.png").read_bytes()[:200], "bus/cut.png")
    with pytest.raises(ndf.NdfError, match=r"cannot read .*cut\.png"):
        ndf.load_data(tmp_path)


def test_image_splits_agree_on_classes(tmp_path):
    fill(tmp_path / "Train"), fill(tmp_path / "Test", ("red",), 2), fill(tmp_path / "val")
    for data in (ndf.load_data(tmp_path), ndf.load_data(tmp_path / "Train", test=tmp_path / "Test")):
        assert len(data.train) == 15 and data.load_test().labels.tolist() == [data.classes.index("red")] * 2


def test_a_transparent_background_is_white(tmp_path):
    Image.new("RGBA", (2, 2)).save(tmp_path / "clear.png")
    assert (ImageEncoder(2, 2, 3).encode([tmp_path / "clear.png"]) == 255).all()


def test_a_table_may_name_image_files(write, tmp_path):
    fill(tmp_path, count=1)
    path = write(lines([{"file": f"{name}/0.png", "label": name} for name in COLOURS]))
    assert np.array_equal(ndf.load_data(path).train.inputs[1], picture(1))
    picture(2).save(tmp_path / "green" / "0.png")
    assert np.array_equal(ndf.load_data(path).train.inputs[1], picture(2))


def test_data_too_big_for_memory_is_refused_before_it_is_decoded(write, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 10_000)
    monkeypatch.setattr(ImageEncoder, "encode", None)
    for path, size in ((write(b"\xff" * 2_000_000), "2.0 MB"), (fill(tmp_path / "images"), "0.0 MB")):
        with pytest.raises(ndf.NdfError, match=f"does not fit in memory: it is {size}.*ndf.select"):
            ndf.load_data(path)


@pytest.mark.real_data("adult")
def test_adult_as_published():
    data = ndf.load_data(REAL / "adult", label="15")
    files = ndf.load_data(REAL / "adult/adult-train.csv", test=REAL / "adult/adult-test.csv", label="15")
    assert prints(data) == prints(files) and data.classes == ("<=50K", ">50K")
    assert data.train.labels.bincount().tolist() == [24_720, 7841]
    assert data.load_test().labels.bincount().tolist() == [12_435, 3846]
    assert ndf.apply_policy(data, "uniform", epochs=1, device="cpu")["test_accuracy"] > 0.845


@pytest.mark.real_data("sms_spam")
def test_every_sms_arrives_intact():
    rows = sources.find(REAL / "sms_spam").read("train", Layout())
    written = (REAL / "sms_spam/sms.tsv").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    assert rows.columns["2"].to_pylist() == [line.partition("\t")[2].strip() for line in written]
    assert len(rows) == 5574 and choose_label(rows, None) == "1"


@pytest.mark.parametrize("kind", ["table", "indexed table", "image"])
def test_copies_of_a_row_or_an_image_stay_on_one_side(kind, tmp_path):
    values = np.tile(np.random.default_rng(0).integers(0, 255, (50, 4, 4)), (3, 1, 1))
    labels = np.tile(np.arange(50) % 2, 3)
    if kind == "image":
        np.savez(path := tmp_path / "a.npz", x=values.astype("uint8"), y=labels)
    else:
        table = np.column_stack([np.arange(150), values[:, 0], labels])[:, kind == "table" :]
        header = "id," * (kind != "table") + "a,b,c,d,label"
        np.savetxt(path := tmp_path / "a.csv", table, "%d", ",", header=header, comments="")
    data = ndf.load_data(path)
    train, test = ({row.numpy().tobytes() for row in part.inputs} for part in (data.train, data.load_test()))
    assert (len(train), len(test), len(train & test)) == (40, 10, 0)


def test_text_without_spaces_is_read_by_character(write):
    data = ndf.load_data(
        write("text,label\n这个很好 ok,1\n这个很差,0\n"), test=write("text,label\n很好,1\n", "test.csv")
    )
    assert data.encoder.show(data.load_test().inputs[0]) == "很 好" and "ok" in data.encoder.vocabulary


def test_overlap_counts_the_test_rows_that_training_has_and_paths_lists_what_was_read(write):
    train, test = write(lines(PEOPLE[:30])), write(lines(PEOPLE[23:]), "test.csv")
    labels = write(lines(PEOPLE[:30]), "labels.csv")
    data = ndf.load_data(train, test=test, labels=f"{labels}:label")
    assert overlap(data.train, data.load_test()) == 7
    assert data.paths == (train, test, labels) and ndf.load_data("digits").paths == ()
