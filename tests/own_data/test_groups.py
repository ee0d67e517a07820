"""No patient and no picture lies on two sides of a split."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_data import copies
from own_data.photos import counts, notes, pack, write_photos
from PIL import Image

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.files import read_json
from tsallis_attention.study.common.layout import FILES, NOTES
from tsallis_attention.study.data.listing import Sample, Source
from tsallis_attention.study.data.splitting import final_splits
from tsallis_attention.study.params.data import Data


def sides(group_of):
    """The splits that each true group is in."""
    found = defaultdict(set)
    for row in csv.DictReader(FILES.read_text().splitlines()):
        found[group_of(row["name"])].add(row["split"])
    return found


def write_table(title, value_of, count=40, more=""):
    files = sorted(write_photos("a", "cat", "dog", count=count).glob("*/*"))
    rows = [f"{f},{f.parent.name},{value_of(int(f.stem), f.parent.name)}" for f in files]
    Path("a.csv").write_text("\n".join([f"path,label,{title}", *rows, more]))
    return "a.csv"


def number_of(name):
    return int(Path(name).stem)


def test_light_edits_are_found_and_different_photos_are_not():
    found, joined, _ = copies.measure([copies.scene(n) for n in range(400)], copies.LIGHT, 40)
    assert min(found.values()) >= 0.95 and joined == 0, found


@pytest.mark.parametrize(
    "make",
    [
        copies.digits,
        lambda: [copies.scan(n) for n in range(300)],
        lambda: [copies.product(n, Image.new("RGB", (96, 96), "white")) for n in range(300)],
        lambda: [copies.product(n, copies.scene(999)) for n in range(300)],
    ],
    ids=["digits", "scans", "on white", "on one scene"],
)
def test_a_common_background_makes_no_group(make):
    found, joined, largest = copies.measure(
        images := make(), {"again": lambda i: copies.jpeg(i, 92)}, 40
    )
    assert joined <= len(images) / 50 and largest <= 3 and found["again"] >= 0.9


def test_many_copies_of_each_picture_are_one_group():
    edits = [(edit, q) for edit in copies.LIGHT.values() for q in (95, 80, 65)]
    groups = copies.groups_of(
        copies.jpeg(e(copies.scene(n)), q) for n in range(12) for e, q in edits
    )
    assert len(set(groups)) == 12 and (groups.reshape(12, -1).std(1) == 0).all()


def test_copies_with_random_labels_cannot_be_learnt_by_heart(capsys):
    generator = np.random.default_rng(0)
    for number in range(150):
        (folder := Path("a", "ab"[generator.integers(2)])).mkdir(parents=True, exist_ok=True)
        for quality in (95, 80, 60):
            copies.scene(number).save(folder / f"{number}.{quality}.jpg", quality=quality)

    def nearest_neighbours_accuracy(data):
        train, score = (each.images.reshape(-1, 192) / 1.0 for each in (data.train, data.score))
        nearest = ((score[:, None] - train) ** 2).sum(2).argmin(1)
        return np.mean(data.train.labels[nearest] == data.score.labels)

    assert nearest_neighbours_accuracy(pack("a", near_copies=False)) > 0.9
    Path(".runs/v2").mkdir()
    assert nearest_neighbours_accuracy(data := pack("a")) < 0.7
    assert "leaks on this data" in capsys.readouterr().out
    assert max(map(len, sides(lambda name: Path(name).name.split(".")[0]).values())) == 1
    assert len(data.score.labels) == pytest.approx(90, abs=6)
    listed = [int(row["group"]) for row in csv.DictReader(FILES.read_text().splitlines())]
    assert listed == [g for split in ("train", "score", "select") for g in data.groups[split]]
    assert len(set(listed)) == 150 and "450 images are near-copies of 150" in notes()


@pytest.mark.parametrize(
    "title", ["patient_id", "Subject", "caseNo", "VIDEO-NAME", "StudyInstanceUID"]
)
def test_a_column_that_is_plainly_a_group_is_used(title):
    data = pack(write_table(title, lambda number, _: f"P{number // 2}"))  # each has both classes
    assert max(map(len, sides(lambda name: number_of(name) // 2).values())) == 1
    assert counts(data)[2] == [8, 8] and f"in the column {title} stay" in notes()


def test_the_widest_group_is_taken_and_a_doubtful_column_is_named():
    titles = "visit,patient_id,patient_age,site,class_id"
    source = write_table(titles, lambda n, label: f"{n},{n // 4},{n % 7},{n % 5},{label}")
    pack(source)
    assert max(map(len, sides(lambda name: number_of(name) // 4).values())) == 1
    assert notes().count("may hold") == 1 and "The column site may hold a group" in notes()
    pack(source, group_column="site")
    assert max(map(len, sides(lambda name: number_of(name) % 5).values())) == 1
    pack(source, group_column=False)
    assert max(map(len, sides(lambda name: number_of(name) // 4).values())) > 1


def test_a_blank_slice_does_not_join_its_patients():
    source = write_table("patient", lambda number, _: number // 4)
    for number in range(0, 40, 4):
        Image.new("L", (9, 9)).save(f"a/cat/{number}.png")
    assert counts(pack(source))[2] == [8, 8]


def test_folders_named_for_patients_are_groups():
    pack(
        write_photos("a", *(f"{c}/Patient_{n}" for c in ("cat", "dog") for n in range(8)), count=3)
    )
    assert max(map(len, sides(lambda name: name.split("/")[1]).values())) == 1


@pytest.mark.parametrize("value_of", [lambda *_: 1, lambda n, _: n % 2, lambda _, label: label])
def test_too_few_groups_is_an_error_that_names_the_column(value_of):
    with pytest.raises(StudyError, match=r"too few groups.*the column patient.*group_column: none"):
        pack(write_table("patient", value_of))


def test_a_users_split_loses_what_leaks_and_the_verdict_is_told():
    source = write_table("patient,split", lambda n, _: f"{n // 4},{'test' if n >= 30 else 'train'}")
    copies.scene(0).save("a/cat/39.png")
    copies.jpeg(copies.scene(0), 50).save("a/cat/0.png")
    data = pack(source)
    # Patient 7 is on both sides, and the copy ties patient 0 to patient 9.
    assert [len(data.train.labels) + len(data.select.labels), len(data.score.labels)] == [48, 20]
    assert "split leaked: 12 training" in read_json(NOTES)["caveats"][0]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 59)), min_size=150, max_size=400),
    st.integers(0, 9),
)
def test_any_groups_stay_whole_and_every_class_trains(pairs, seed):
    pairs += [(label, 60 + 3 * label + n) for label in range(4) for n in range(3)]
    samples = [
        Sample(str(n), "", label, image=n, group=group) for n, (label, group) in enumerate(pairs)
    ]
    source, data = (
        Source({"train": samples}, list("abcd")),
        Data(source="digits", image_size=8, seed=seed),
    )
    splits = final_splits(source, data).samples
    groups = [{sample.group for sample in each} for each in splits.values()]
    assert sum(map(len, groups)) == len(set.union(*groups))
    assert sum(map(len, splits.values())) == len(samples)
    assert all({s.label for s in splits[name]} == {0, 1, 2, 3} for name in ("train", "score"))
