"""A study's pin in requirements.txt, and its record of what that version gave it.

The package is in no public index, where anyone could take its name. So a pin always has a URL.
"""

import json
import re
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.files import read_json, write_json, write_text
from tsallis_attention.study.common.layout import PACKAGE, PIPELINE
from tsallis_attention.study.scaffold.files import git, shipped
from tsallis_attention.study.train.identity import git_id, source_id

FORMAT = 2
RECORD = Path(".tsallis.json")
REQUIREMENTS = Path("requirements.txt")
NAME = "tsallis-attention"
LINE = re.compile(r"(?im)^(?:# )?tsallis[-_]attention(\[[\w, ]*\])?(?:\s*@\s*(\S+)|[=<>~ ].*|$).*")


def write_pin(study: Path) -> str:
    """Pin the installed version, and return its line. The file's other lines stay."""
    url, text = installed_url(), _requirements(study)
    found = LINE.search(text)
    extras = (found and found[1]) or ""
    line = f"{NAME}{extras} @ {url}" if url else f"# {NAME} @ PUT-THE-WHEEL'S-URL-HERE"
    if found:
        text = text[: found.start()] + line + text[found.end() :]
    else:
        text = "\n".join([*text.splitlines(), line, ""])
    write_text(study / REQUIREMENTS, text)
    files = {name: git_id(content) for name, content in sorted(shipped().items())}
    record = {"pin": _pinned(study), "source": source_id(), "files": files}
    write_json(study / RECORD, record, FORMAT)
    return line


def check_pin() -> None:
    """The pinned code may have come by another way, and a checkout of it may have edits."""
    record, pinned = read_json(RECORD, FORMAT), _pinned(Path())
    same_code = (record.get("pin"), record.get("source")) == (pinned, source_id())
    if not same_code and pinned != _version(installed_url()):
        raise StudyError(
            f"the installed {NAME} is not the one that {REQUIREMENTS} pins. Move the study to it "
            f"with `tsallis refresh`, or install the pinned one: pip install -r {REQUIREMENTS}"
        )
    if record["files"].get(str(PIPELINE)) != git_id(shipped()[str(PIPELINE)]):
        raise StudyError(f"this version of {NAME} has another {PIPELINE}: run `tsallis refresh`")


def installed_url() -> str:
    """Empty if pip found the wheel in a private index, since it keeps no record of that."""
    if (PACKAGE.parents[1] / "pyproject.toml").exists():
        return _checkout_url(PACKAGE.parents[1])
    origin = json.loads(distribution(NAME).read_text("direct_url.json") or "{}")
    url = _without_login(origin.get("url", ""))
    if "vcs_info" in origin:
        return f"git+{url}@{origin['vcs_info']['commit_id']}"
    if "dir_info" in origin:
        return _checkout_url(Path(url2pathname(urlsplit(url).path)))
    digest = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    return f"{url}#sha256={digest}" if digest else url


def _checkout_url(folder: Path) -> str:
    def ask(*question: str) -> str:
        return "" if (answer := git(folder, *question)).returncode else answer.stdout.strip()

    if not (folder / ".git").exists() or not (commit := ask("rev-parse", "HEAD")):
        return folder.as_uri()
    if ask("rev-parse", f"HEAD:src/{PACKAGE.name}") != source_id():
        # The checkout has moved on since it was installed, or else it has edits.
        commit = (
            ask("log", "--format=%H", f"--find-object={source_id()}", "-t").rpartition("\n")[2]
            or commit
        )
    pushed = ask("branch", "--remotes", "--contains", commit, "origin/*")
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", ask("remote", "get-url", "origin"))
    return f"git+{_without_login(url) if pushed and '://' in url else folder.as_uri()}@{commit}"


def _without_login(url: str) -> str:
    """A token must not reach the study's history. The user of an SSH address is no secret."""
    return re.sub(r"^(https?://)[^/]*@", r"\1", url).partition("?")[0]


def _requirements(study: Path) -> str:
    file = study / REQUIREMENTS
    return file.read_text(encoding="utf-8-sig") if file.exists() else ""


def _pinned(study: Path) -> str:
    found = LINE.search(_requirements(study))
    return _version((found and found[2]) or "")


def _version(url: str) -> str:
    """Its commit or hash, which is the same wherever a copy lies."""
    return re.sub(r".*[@=](?=[0-9a-f]{40,}$)", "", url)
