"""Class folders and archives of them, through the whole `fetch` stage."""

import io
import os
import shutil
import tarfile
import zipfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from own_data.photos import counts, notes, pack, write_photos
from PIL import Image

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data import archives, sources
from tsallis_attention.study.data.listing import Counts
from tsallis_attention.study.data.named.cifar import DATA_SETS
from tsallis_attention.study.params.data import NAMES


def images_of(split):
    return {image.tobytes() for image in split.images}


def test_with_no_splits_the_split_is_stratified_seeded_and_the_same_anywhere():
    write_photos("a", "cat", count=50)
    data = pack(write_photos("a", "dog", "dog/puppies", count=5))
    assert (data.classes, counts(data)) == (["cat", "dog"], [[36, 7], [4, 1], [10, 2]])
    assert len(images_of(data.train) | images_of(data.select) | images_of(data.score)) == 60
    shutil.copytree("a", "../elsewhere/wrapped")
    assert pack("../elsewhere").fingerprint == data.fingerprint
    assert images_of(pack("a", seed=1).score) != images_of(data.score)
    assert counts(pack("a", score_share=0.5))[2] == [25, 5]


@pytest.mark.parametrize(
    ("pattern", "splits", "expected"),
    [
        ("{split}/{label}", ["train", "val"], [9, 1, 10]),
        ("{split}/{label}", ["Training", "valid", "TEST"], [10, 10, 10]),
        ("set/{split}/{label}", ["seg_train", "test_set"], [9, 1, 10]),
        ("{label}/{split}", ["train", "test"], [9, 1, 10]),
        ("{split}/{label}", ["train"], [7, 1, 2]),
        ("{split}/{label}", ["train", "eval", "test"], [10, 10, 10]),
        ("{split}/{split}/{label}", ["train", "test"], [9, 1, 10]),
        ("{split}/images/{label}", ["train", "test"], [9, 1, 10]),
        ("{split}/{label}", ["train/training_set", "test"], [9, 1, 10]),
        ("{split}/{label}", ["fold0", "fold1", "Fold_2"], [18, 2, 10]),
        ("{label}/{split}", ["fold9", "fold10"], [9, 1, 10]),
        ("{split}/{label}", ["train/fold0", "train/fold1", "test"], [18, 2, 10]),
    ],
)
def test_split_folders(pattern, splits, expected):
    folders = [pattern.format(split=s, label=label) for s in splits for label in ("cat", "dog")]
    data = pack(write_photos("a", *folders))
    assert (data.classes, counts(data)) == (["cat", "dog"], [[count] * 2 for count in expected])


def test_test_scores_and_val_selects():
    write_photos("a", "train/cat", "train/dog", "val/cat", "val/dog", count=3)
    write_photos("a", "test/cat", "test/dog", count=2)
    assert counts(pack("a")) == [[3, 3], [3, 3], [2, 2]]
    with pytest.raises(StudyError, match="has a validation split for that"):
        pack("a", holdout=0)


def test_a_class_may_be_called_train_and_unlabelled_images_are_noted():
    assert pack(write_photos("a", "bus", "train")).classes == ["bus", "train"]
    assert counts(pack(write_photos("b", "train/cat", "train/dog", "test")))[2] == [2, 2]
    assert "in no class folder were left out (10): test/0.png" in notes()


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["."], "no images in class folders"),
        (["cat"], "only the class cat"),
        (["train", "test"], "no class folders in test, train"),
        (["val/cat", "test/dog"], "no training split"),
        (["train/cat", "train/dog", "val/cat", "val/Dog"], "val has Dog.*only train has dog"),
        (["train/cat", "train/dog", "val/cat", "extra/cat"], "has extra beside its splits"),
        (["train/cat", "train/dog", "holdout/cat", "holdout/dog"], "train looks like a split"),
        (["fold0/train/cat", "fold0/val/dog", "fold1/train/dog"], "give one fold as the source"),
    ],
)
def test_a_layout_that_cannot_be_read_is_explained(folders, message):
    with pytest.raises(StudyError, match=message):
        pack(write_photos("a", *folders, count=3))


def test_a_class_that_is_never_scored_is_named():
    pack(write_photos("a", "train/cat", "train/dog", "val/cat"))
    assert "no image of these classes: dog" in notes()


def test_litter_changes_nothing_and_other_files_are_counted():
    clean = pack(root := write_photos("a", "cat", "dog"))
    stamp = Path("data/watched/images.json").read_text()
    write_photos(root, ".thumbnails", "cat/.ipynb_checkpoints", "__MACOSX/cat", "cat/@eaDir")
    for litter in (".DS_Store", "cat/._0.png", "cat/Thumbs.db", "dog/desktop.ini"):
        (root / litter).write_text("litter")
    assert pack(root).fingerprint == clean.fingerprint and not notes()
    assert Path("data/watched/images.json").read_text() == stamp
    (root / "cat/scan.dcm").touch()
    assert pack(root).fingerprint == clean.fingerprint and "left out: 1 .dcm" in notes()


def test_accents_are_one_class_however_they_are_spelled():
    root = write_photos("a", "train/caf\u00e9", "train/dog", "val/cafe\u0301", "val/dog")
    assert pack(root).classes == ["caf\u00e9", "dog"]


def test_all_broken_files_are_named_in_one_message():
    root = write_photos("a", "cat", "dog")
    (root / "cat/1.png").write_text("<html>")
    os.truncate(root / "dog/2.png", 100)
    (root / "dog/gone.JPG").symlink_to("nowhere")
    with pytest.raises(StudyError, match=r"(?s)3 of 21.*cat/1\.png.*dog/2\.png.*dog/gone\.JPG"):
        pack(root)


def test_an_image_on_both_sides_of_a_users_split_is_not_trained_on():
    root = write_photos("a", "train/cat", "train/dog", "test/cat", "test/dog")
    Image.open(root / "test/cat/3.png").save(root / "train/cat/copy.bmp")
    data = pack(root)
    assert counts(data) == [[9, 9], [1, 1], [10, 10]]
    assert "were left out: train/cat/copy.bmp = test/cat/3.png" in notes()


def test_our_own_split_keeps_copies_together():
    root = write_photos("a", "cat", "dog")
    shutil.copytree(root / "cat", root / "cat2")
    (root / "cat2").rename(root / "cat/again")
    shutil.copy(root / "dog/0.png", root / "cat/mislabelled.png")
    data = pack(root)
    assert sum(len(images_of(split)) for split in (data.train, data.select, data.score)) == 20
    assert "in another class (1): cat/mislabelled.png = dog/0.png" in notes()


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_what_its_folder_gives_unless_it_is_cut_short(kind):
    root = write_photos("a", "cat", "dog")
    os.link(root / "cat/0.png", root / "cat/linked.png")
    archive = shutil.make_archive("photos", kind, ".", "a")
    assert pack(archive).fingerprint == pack(root).fingerprint
    assert not list(Path(".runs").iterdir())
    with tarfile.open(archive) if kind == "tar" else io.BytesIO() as file:
        cut = file.getmembers()[-3].offset if kind == "tar" else Path(archive).stat().st_size // 2
    os.truncate(archive, cut)
    with pytest.raises(StudyError, match="may be damaged"):
        pack(archive)


@pytest.mark.parametrize("name", ["../escaped.png", "a\\..\\..\\escaped.png", "{tmp}/escaped.png"])
def test_an_archive_cannot_write_outside_its_folder(name, tmp_path):
    name = name.format(tmp=tmp_path)
    with zipfile.ZipFile("a.zip", "w") as file:
        file.writestr(name, "x")
    with tarfile.open("a.tar", "w") as file:
        file.addfile(tarfile.TarInfo(name))
    for archive in ("a.zip", "a.tar"):
        with pytest.raises(StudyError, match="would write outside its folder"):
            pack(archive)
    assert not list(tmp_path.rglob("*escaped*"))


def test_a_link_in_an_archive_is_never_made(tmp_path):
    link = tarfile.TarInfo("cat")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open("a.tar", "w") as file:
        file.addfile(link)
        file.addfile(tarfile.TarInfo("cat/escaped.png"))
    with pytest.raises(StudyError, match="only as a link"):
        pack("a.tar")
    assert not list(tmp_path.rglob("*escaped*"))


def test_an_archive_that_grows_past_the_limit_is_refused_before_it_is_written(monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("cat/small.png", "x")
        file.writestr("cat/zeros.png", bytes(10**6))
    (folder := Path("out")).mkdir()
    with pytest.raises(StudyError, match="more than its limit"):
        archives.unpack(Path("a.zip"), folder)
    assert not list(folder.iterdir())


def test_a_study_inside_its_images_is_refused():
    with pytest.raises(StudyError, match="would lie inside its images"):
        pack(write_photos("..", "cat", "dog"))


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifars_binary_layout(name, monkeypatch):
    """A record is its label bytes, the fine one last, then the red, green and blue planes."""
    cifar = replace(sources.named(name), counts=Counts(20, 4, 2))
    monkeypatch.setitem(DATA_SETS, name, cifar)
    monkeypatch.setenv("TSALLIS_DATA_DIR", "cache")
    (folder := Path("cache", cifar.archive.folder)).mkdir(parents=True)
    (folder / cifar.names_file).write_text("cat\ndog\n\n")
    generator = np.random.default_rng(0)
    for split, files in cifar.files.items():
        for file in files:
            shape = (getattr(cifar.counts, split) // len(files), 32, 32, 3)
            images = generator.integers(0, 256, shape, np.uint8)
            with (folder / file).open("wb") as stream:
                for index, image in enumerate(images):
                    stream.write(bytes([9, index % 2][-cifar.label_bytes :]))
                    stream.writelines(image[..., channel].tobytes() for channel in range(3))
    data = pack(name.upper(), image_size=32)
    assert np.array_equal(data.score.images, images) and list(data.score.labels) == [0, 1, 0, 1]
    os.truncate(folder / file, 100)
    with pytest.raises(StudyError, match="missing or damaged"):
        pack(name)


def test_each_name_has_a_source():
    assert all(sources.named(name).counts.classes >= 10 for name in NAMES)
    assert set(NAMES) >= set(DATA_SETS)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}/images", "{}/masks/{}.png"),
        ("{}", "{}/{}_mask.png"),
        ("{}", "{}/GroundTruth/{}_segmentation.png"),
        ("images/{}", "annotations/{}/{}.png"),
    ],
)
def test_masks_are_not_photos(photo, mask):
    clean = pack(root := write_photos("a", photo.format("cat"), photo.format("dog")))
    for label, number in product(("cat", "dog"), range(10)):
        (file := root / mask.format(label, number)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(9, k=number) > 0).save(file)
    assert pack(root).fingerprint == clean.fingerprint and "Masks were left out (20)" in notes()


@pytest.mark.parametrize("classes", [["mask", "no_mask"], ["hats", "masks"], ["label", "lid"]])
def test_a_class_may_be_called_mask(classes):
    assert pack(write_photos("a", *classes)).classes == classes


def test_a_class_that_sounds_like_masks_stays_beside_one_that_sounds_like_photos():
    for file in list(write_photos("a", "nissan_gt", "photo").glob("photo/*")):
        file.rename(file.with_stem(f"other{file.stem}"))
    assert pack("a").classes == ["nissan_gt", "photo"]
