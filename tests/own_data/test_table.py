"""A CSV of paths and labels, as people and spreadsheets save it."""

from pathlib import Path

import pytest
from own_data.photos import pack, write_photos
from pipeline.studies import tsallis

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


def with_column(title, cells, **keys):
    """Each row's split."""
    rows = [
        f"{n}.png,{'xy'[n % 2]},{cell}" for n, cell in enumerate(c for c in cells for _ in "xy")
    ]
    splits = read("\n".join([f"path,label,{title}", *rows]), **keys)
    found = {name: split for split, samples in splits.items() for name, _ in samples}
    return " ".join(found[f"{2 * n}.png"] for n in range(len(cells)))


@pytest.mark.parametrize(
    ("title", "cells", "meant"),
    [
        ("is_test", ["no", "YES"], "train score"),
        ("is_training_image", ["1", "0", ""], "train score train"),
        ("Train", ["x", ""], "train score"),
        ("holdout", ["", "TRUE"], "train score"),
        ("is_val,is_test", ["0,0", "1,0", "0,1"], "train select score"),
        ("is_train,is_val", ["1,0", "0,1", "0,0"], "train select score"),
        ("partition", ["0", "0", "1", "2"], "train train select score"),
        ("data_split", ["0.0", "0.0", "1.0"], "train train score"),
        ("phase", ["train", "", "Test"], "train train score"),
        ("anything", ["", "test"], "train score"),
        ("set", ["train", "eval", "test"], "train select score"),
        ("set", ["train", "dev", "eval"], "train select score"),
        ("phase", ["1", "2"], "train train"),
    ],
)
def test_each_way_to_write_a_split(title, cells, meant):
    assert with_column(title, cells) == meant


def test_folds_are_named_and_used_only_when_asked():
    assert with_column("kfold", "012") == "train train train"
    (note,) = table.load(Path("a.csv"), Data(source="a.csv", image_size=8)).notes
    assert "kfold may hold a split" in note
    assert with_column("kfold", "012", split_column="kfold") == "train train score"
    assert with_column("split", ["train", "test"], split_column="none") == "train train"


@pytest.mark.parametrize(
    ("title", "cells", "message"),
    [
        ("partition", "123", "which of them trains is not plain"),
        ("split", "011", "which of them trains is not plain"),
        ("phase", ["train", "test", "tset"], "has the split 'tset' in the column phase"),
        ("is_train,is_test", ["1,0", "1,1"], "line 4 is in two splits"),
        ("split", ["train", "val", "eval", "test"], "has val, eval and test"),
    ],
)
def test_a_split_that_is_not_plain_is_refused(title, cells, message):
    with pytest.raises(StudyError, match=message):
        with_column(title, cells)


def labels_read(labels):
    rows = [f'{n}.png,"{label}"' for n, label in enumerate(labels)]
    return [label for _, label in read("\n".join(["path,label", *rows]))["train"]]


@pytest.mark.parametrize(
    "labels",
    [
        ["01", "1", "001"],
        ["1.1", "1.10", "1.0"],
        ["1", "1.000", "1e0"],
        ["dog", "hot dog", "sea lion", "lion"],
        ["Apple scab", "Apple healthy", "Corn healthy"],
        ["tench, Tinca tinca", "crane", "3+4", "4+3"],
        ["animal|cat", "animal|dog"],
    ],
    ids=str,
)
def test_labels_are_text(labels):
    assert labels_read(labels) == labels


@pytest.mark.parametrize(
    "cell",
    ["cat dog", "cat, dog", "cat;fox", "cat|dog", "cat+dog", "['cat', 'fox']", "dog and cat"],
)
def test_several_labels_in_a_cell_are_refused(cell):
    with pytest.raises(StudyError, match="cells with several labels"):
        labels_read(["cat", "dog", cell])


def test_one_hot_columns():
    text = "image,bus,train,car,patient\na.png,1.0,0.0,0.0,p\nb.png,0.0,1.0,0.0,q\nc.png,0,0,1,r\n"
    assert [label for _, label in read(text)["train"]] == ["bus", "train", "car"]
    with pytest.raises(StudyError, match="not one-hot: line 5 has several labels"):
        read(text.replace("train", "van") + "d.png,1,1,0,s")


@pytest.mark.parametrize("suffix", ["", ".png"])
def test_ids_are_found_below_the_table_but_never_among_masks_or_another_split(suffix):
    write_photos(".", "train_images", "test_images", "train_masks", count=4)
    text = "My set\nid;label\n" + "".join(f"{n}{suffix};{n % 2}\n" for n in range(4))
    assert read(text)["train"] == [(f"train_images/{n}.png", str(n % 2)) for n in range(4)]
    write_photos(".", "train_small", count=1)
    with pytest.raises(StudyError, match=r"line 3 has '0.*which may be train_images/0\.png or"):
        read(text)


def test_what_was_understood_is_printed(capsys):
    root = write_photos("a", "cat", "dog")
    rows = [f"{f},{f.parent.name},{f.stem},{int(f.stem) > 6},3" for f in root.glob("*/*")]
    Path("a.csv").write_text("\n".join(["file,kind,patient,is_test,age", *rows]))
    pack("a.csv", label_column="kind")
    made = tsallis("init", "../new", "--data", "a.csv", "--label-column", "kind")
    for output in (capsys.readouterr().out, made):
        words = " ".join(output.split())
        assert "path: file label: kind split: is_test group: patient ignored: age" in words
        assert "cat 6 1 3" in words or "cat 7 3" in words
