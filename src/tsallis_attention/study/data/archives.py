"""Unpack a zip or tar. Only plain files are written, and only inside the given folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from rich.filesize import decimal

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.data.find import is_litter
from tsallis_attention.study.data.listing import MAX_IMAGES

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz")
MAX_BYTES = 500 * 10**9
# Images hardly compress, so an archive that grows more than this is not what it seems.
MAX_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 10**9
DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError),
    *(RuntimeError, KeyError, FileExistsError, IsADirectoryError, NotADirectoryError),
)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def unpack(archive: Path, folder: Path) -> None:
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as file:
                infos = [info for info in file.infolist() if not info.is_dir()]
                members = (Member(i.filename, i.file_size, partial(file.open, i)) for i in infos)
                # A zip lists its members at once, so all are checked before any is written.
                for target, member in list(_checked(members, archive, folder)):
                    _write(target, member)
        else:
            with tarfile.open(archive) as tar:
                for target, member in _checked(_tar_members(tar, archive), archive, folder):
                    _write(target, member)
    except (*DAMAGE, OSError) as error:
        if not isinstance(error, DAMAGE) and getattr(error, "errno", None):
            raise  # the disk's fault: gzip and bz2 raise theirs with no number
        cause = str(error).partition(":\n")[0]
        raise StudyError(f"cannot unpack {archive}, which may be damaged: {cause}") from None


def _tar_members(tar: tarfile.TarFile, archive: Path) -> Iterator[Member]:
    seen: dict[str, tarfile.TarInfo] = {}
    for info in tar:
        if info.issym() and not any(map(is_litter, _parts(info.name))):
            raise StudyError(
                f"{archive} holds {info.name} only as a link to {info.linkname}. "
                "Make it again with `tar --dereference`."
            )
        if info.isfile() or info.islnk():
            seen[info.name] = content = seen[info.linkname] if info.islnk() else info
            yield Member(info.name, content.size, partial(tar.extractfile, content))
    # tarfile takes a plain tar that was cut off between members for a whole one.
    if len(tar.fileobj.read(tarfile.BLOCKSIZE)) < tarfile.BLOCKSIZE:
        raise EOFError("it ends early")


def _checked(
    members: Iterator[Member], archive: Path, folder: Path
) -> Iterator[tuple[Path, Member]]:
    allowed = min(MAX_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * archive.stat().st_size))
    free, total = shutil.disk_usage(folder).free, 0
    for count, member in enumerate(members, 1):
        parts = _parts(member.name)
        if ".." in parts or member.name.startswith(("/", "\\")) or PureWindowsPath(*parts).drive:
            raise StudyError(f"{archive} would write outside its folder, to {member.name}")
        total += member.size
        if total > allowed or count > MAX_IMAGES:
            raise StudyError(
                f"{archive} unpacks to more than its limit of {decimal(allowed)} or "
                f"{MAX_IMAGES:,} files. If you trust it, unpack it and give the folder."
            )
        if total > free:
            raise StudyError(f"{archive} unpacks to more than the {decimal(free)} free on the disk")
        if parts and not any(map(is_litter, parts)):
            yield folder.joinpath(*parts), member


def _parts(name: str) -> list[str]:
    """Some Windows programs write backslashes."""
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _write(target: Path, member: Member) -> None:
    if member.name.endswith("\\"):
        return  # a folder
    target.parent.mkdir(parents=True, exist_ok=True)
    content = member.open()
    assert content
    with content, target.open("wb") as file:
        shutil.copyfileobj(content, file)
