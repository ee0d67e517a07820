"""Packing the images, and getting Imagenette from a loopback server that stands in for its host."""

import hashlib
import io
import os
import shutil
import tarfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from pipeline.studies import TINY, edited
from torchvision.transforms import Resize

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.layout import PACKED
from tsallis_attention.study.common.packed import PackedData
from tsallis_attention.study.data import sources
from tsallis_attention.study.data.listing import Counts
from tsallis_attention.study.data.named import fastai
from tsallis_attention.study.data.named.download import Archive
from tsallis_attention.study.data.splitting import split_off
from tsallis_attention.study.params.load import validate
from tsallis_attention.study.stages import fetch

pytestmark = pytest.mark.usefixtures("in_study_folder")

CLASSES = {"n01": "N01", "n02": "N02"}
FOLDER = Path("cache/imagenette2-160")


def pack(**data):
    shutil.rmtree(PACKED, ignore_errors=True)
    fetch.run(validate(edited(TINY, {f"data.{key}": value for key, value in data.items()})))
    return PackedData.open(PACKED)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a miniature Imagenette, with a grey image in each folder."""
    generator = np.random.default_rng(0)
    (hosted := tmp_path / "hosted").mkdir()
    with tarfile.open(file := hosted / "imagenette2-160.tgz", "w:gz") as tar:
        for name in CLASSES:
            for split, count in {"train": 5, "val": 2}.items():
                for index in range(count):
                    image = Image.fromarray(generator.integers(0, 256, (20, 30, 3), np.uint8))
                    image.convert("RGB" if index else "L").save(jpeg := io.BytesIO(), "JPEG")
                    member = tarfile.TarInfo(f"imagenette2-160/{split}/{name}/{name}_{index}.JPEG")
                    member.size = jpeg.tell()
                    tar.addfile(member, io.BytesIO(jpeg.getvalue()))
    http = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=hosted))
    Thread(target=http.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{http.server_port}/{file.name}"
    archive = Archive(url, hashlib.md5(file.read_bytes()).hexdigest(), FOLDER.name)
    subset = fastai.Subset(archive, CLASSES, Counts(10, 4, 2))
    monkeypatch.setitem(fastai.DATA_SETS, "imagenette", subset)
    monkeypatch.setenv("TSALLIS_DATA_DIR", "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield http
    http.shutdown()
    http.server_close()


def test_packing_is_deterministic_and_few_files():
    pack()
    first = {file.name: file.read_bytes() for file in PACKED.iterdir()}
    pack()
    assert {file.name: file.read_bytes() for file in PACKED.iterdir()} == first
    assert len(first) == 12


def test_the_holdout_is_a_stratified_share_of_the_training_images():
    train, score = sources.named("digits").load().splits.values()
    assert sources.named("digits").counts == (len(train), len(score), 10)
    rest, held = split_off(train, 0.1)
    assert len({sample.name for sample in rest + held + score}) == 1797
    assert set(np.bincount([sample.label for sample in held])) <= {13, 14}
    with_holdout, without = pack(), pack(holdout=0)
    assert len(with_holdout.select.labels) == len(held) and not with_holdout.selects_on_score
    assert without.selects_on_score and len(without.train.labels) == len(train)
    assert np.array_equal(with_holdout.score.images, without.score.images)
    assert sorted(pack(holdout=0.001).select.labels) == list(range(10))


def test_a_download_gives_torchvisions_pixels_and_is_kept(server):
    data = pack(source="imagenette", image_size=16, holdout=0)
    assert (data.classes, list(data.score.labels)) == (["N01", "N02"], [0, 0, 1, 1])
    for packed, file in zip(data.score.images, sorted(FOLDER.glob("val/*/*")), strict=True):
        assert np.array_equal(packed, Resize((16, 16))(Image.open(file).convert("RGB")))

    shutil.rmtree("hosted")
    shutil.rmtree(FOLDER)  # the archive is still there
    assert pack(source="imagenette", image_size=16, holdout=0).fingerprint == data.fingerprint
    for litter in (".DS_Store", "._n01_0.JPEG", "Thumbs.db"):
        (FOLDER / "val/n01" / litter).touch()
    assert pack(source="imagenette", image_size=16, holdout=0).fingerprint == data.fingerprint


def test_with_no_network_it_says_which_file_to_put_where(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(StudyError, match="cannot download") as caught:
        pack(source="imagenette")
    assert sources.named("imagenette").archive.url in str(caught.value)
    assert str(Path("cache/imagenette2-160.tgz").resolve()) in str(caught.value)


def test_a_wrong_checksum_is_refused_and_the_users_file_is_kept(server):
    Path("hosted/imagenette2-160.tgz").write_text("a login page")
    with pytest.raises(StudyError, match="wrong checksum"):
        pack(source="imagenette")
    assert not list(Path("cache").glob("[!.]*"))
    (own := Path("cache/imagenette2-160.tgz")).write_text("a repacked copy")
    with pytest.raises(StudyError, match="if you trust this copy, unpack it"):
        pack(source="imagenette")
    assert own.read_text() == "a repacked copy"


def test_broken_and_missing_images_are_named(server):
    pack(source="imagenette", holdout=0)
    (FOLDER / "train/n01/n01_1.JPEG").write_bytes(b"")
    os.truncate(FOLDER / "val/n02/n02_1.JPEG", 700)
    with pytest.raises(StudyError, match=r"(?s)n01_1\.JPEG.*n02_1\.JPEG"):
        pack(source="imagenette", holdout=0)
    (FOLDER / "train/n01/n01_1.JPEG").unlink()
    with pytest.raises(StudyError, match="train holds 9 images, and should hold 10"):
        pack(source="imagenette")


REAL = Path(os.environ.get("TSALLIS_DATA_DIR", "absent"), "imagenette2-160").resolve()


@pytest.mark.skipif(not REAL.is_dir(), reason="needs imagenette2-160/ in TSALLIS_DATA_DIR")
def test_the_real_imagenette(monkeypatch):
    monkeypatch.setenv("TSALLIS_DATA_DIR", str(REAL.parent))
    data = pack(source="imagenette")
    assert [len(split.labels) for split in (data.train, data.select, data.score)] == [
        8522,
        947,
        3925,
    ]
    assert sources.named("imagenette").counts == (9469, 3925, 10)
