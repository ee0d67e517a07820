"""A CSV of paths and labels, as people and spreadsheets save it."""

from pathlib import Path

import pytest
from own_data.photos import pack, write_photos

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data import table
from tsallis_attention.study.params.data import Data

CLEAN = "path,label\nimg/a 1.jpg,café\nimg/b.JPG,dog\nimg/c.png,dog\n"
MEANT = {"train": [("img/a 1.jpg", "café"), ("img/b.JPG", "dog"), ("img/c.png", "dog")]}


def read(text, encoding="utf-8", **keys):
    Path("a.csv").write_bytes(text.encode(encoding))
    source = table.load(Path("a.csv"), Data(source="a.csv", image_size=8, **keys))
    return {
        split: [(sample.name, source.classes[sample.label]) for sample in samples]
        for split, samples in source.splits.items()
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", " , "])
def test_encodings_and_separators(encoding, delimiter):
    assert read(CLEAN.replace(",", delimiter).replace("\n", "\r\n"), encoding) == MEANT


def test_other_alphabets():
    assert read("файл;класс\na.png;кошка\nb.png;собака\n", "cp1251")["train"][0][1] == "кошка"
    assert read(CLEAN.replace("café", "Luru 👩‍🎨 ✅"))["train"][0][1] == "Luru 👩‍🎨 ✅"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.partition("\n")[2],
        "My photos\nexported, by hand\n\n" + CLEAN + "\n,\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label", '"File Name",Species').replace("/", "\\"),
        CLEAN.replace("\n", ",,\r"),
        CLEAN + CLEAN,
        ",Class,width,image\n0,café,3,./img/a 1.jpg\n1,dog,4,img/c.png\n2,dog,5,img/b.JPG",
    ],
)
def test_shapes(text):
    assert read(text) == MEANT


def test_numbers_are_names():
    assert read("a.png,3\nb.png,3.0\nc.png,10\n")["train"] == [
        ("a.png", "3"),
        ("b.png", "3"),
        ("c.png", "10"),
    ]


@pytest.mark.parametrize(
    ("title", "train", "score"), [("split", "Train", "test"), ("is_valid", "False", "True")]
)
def test_a_split_column(title, train, score):
    splits = read(f"file,kind,{title}\na.png,x,{train}\nb.png,y,{train}\nc.png,y,{score}\n")
    assert splits == {"train": [("a.png", "x"), ("b.png", "y")], "score": [("c.png", "y")]}


def test_an_ambiguous_column_is_asked_for():
    text = "file,breed,owner\na.png,pug,Ann\nb.png,collie,Bo\n"
    with pytest.raises(StudyError, match=r"Set data\.label_column .* file, breed, owner"):
        read(text)
    assert read(text, label_column="Breed")["train"][0] == ("a.png", "pug")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row with an image's path"),
        (CLEAN + "d.png,\ne.png,#N/A\n", "(?s)line 5 has no label.*line 6 has no label"),
        ("path,label,owner\na.png,,Ann\nb.png,,Bo\n", "line 2 has no label"),
        (CLEAN + "d.png,dog,big\n", "line 5 has too many cells"),
        (CLEAN + "Total,3\n", "line 5 has 'Total' where an image's path should be"),
        (CLEAN + "img/c.png,café\n", "line 5 labels img/c.png café, and one above dog"),
        (CLEAN + "d.png,Dog\n", "differ only in case or spacing: 'Dog' and 'dog'"),
        ("path,label,split\na.png,x,train\nb.png,y,tset\n", "line 3 has the split 'tset'"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(StudyError, match=message):
        read(text)


def test_a_table_packs_as_its_folders_do_and_names_missing_files():
    root = write_photos("a", "cat", "dog")
    rows = [f"{file.relative_to(root)},{file.parent.name}" for file in root.glob("*/*")]
    (file := root / "labels.csv").write_text("\n".join(rows))
    assert pack(file).fingerprint == pack(root).fingerprint
    (root / "dog/3.png").unlink()
    with pytest.raises(StudyError, match=r"dog/3\.png: there is no such file"):
        pack(file)
