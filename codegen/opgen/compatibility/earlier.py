"""Reads the earlier version of a project, from a file, a folder or a git ref."""

from __future__ import annotations

import os
import posixpath
import subprocess
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.model.project import Project
from opgen.spec import keys
from opgen.spec.analysis.fields import read_fields
from opgen.spec.analysis.files import text_of
from opgen.spec.analysis.project import load_project
from opgen.spec.diagnostics import Diagnostics, InvalidProject
from opgen.spec.syntax.document import parse_document


def load_earlier(old: str, spec: Path) -> Project:
    """`old` is what the user gave for the earlier version of `spec`."""
    if not old.strip():  # as from an unset variable; as a path, it would be this folder
        raise BuildError("--against is empty. Give it an earlier ops.yaml, or a git ref.")
    try:
        for path in (Path(old), Path(old, spec.name)):
            if os.path.exists(path) and not os.path.isdir(path):
                return load_project(path)
        return _load_from_git(old, spec)
    except InvalidProject as error:
        message = f"opgen: error: the earlier version, {old}, is invalid, so nothing was compared."
        raise InvalidProject(f"{error}\n{message}") from None


@dataclass(frozen=True)
class _Commit:
    folder: Path  # any in the repository
    sha: str

    def paths(self) -> list[str]:
        listed = _git(self.folder, "ls-tree", "-r", "-z", "--full-tree", "--name-only", self.sha)
        if listed.returncode:
            raise BuildError(f"git can't list the files of {self.sha}: {_complaint(listed)}")
        return os.fsdecode(listed.stdout).split("\0")

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if the commit has no such file."""
        request = os.fsencode(f"{self.sha}:{path}\n")
        done = _git(self.folder, "cat-file", "--batch", "--follow-symlinks", stdin=request)
        if done.returncode:
            raise BuildError(f"git can't read {path} of {self.sha}: {_complaint(done)}")
        header, _, content = done.stdout.partition(b"\n")
        return content[:-1] if header.split()[1:2] == [b"blob"] else None


def _load_from_git(old: str, spec: Path) -> Project:
    ref, _, given_path = old.partition(":")
    try:
        prefix = _place_in_repository(spec.parent)
        commit = _find_commit(spec.parent, ref)
    except BuildError as error:
        what = f"has no {spec.name}" if os.path.isdir(old) else "is not a file"
        raise BuildError(f"'{old}' {what}, and {error}") from None
    path = posixpath.normpath(given_path or prefix + spec.name)
    data = commit.read(path) if _stays_inside(path) else None
    if data is None:
        hint = f"If it was elsewhere then, write {ref}:PATH, from the top of the repository."
        raise BuildError(f"{path} is not a file at '{ref}'. {hint}")

    files = {path: data}
    for included in _candidates(commit, posixpath.dirname(path), _include_patterns(data)):
        if (content := commit.read(included)) is not None:
            files[included] = content
    with tempfile.TemporaryDirectory(prefix="opgen-") as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        try:
            return load_project(Path(folder, path))
        except InvalidProject as error:
            raise InvalidProject(str(error).replace(folder + os.sep, f"{ref}:")) from None


def _place_in_repository(folder: Path) -> str:
    done = _git(folder, "rev-parse", "--show-prefix")
    if done.returncode:
        raise BuildError(f"git finds no repository at {folder.resolve()}: {_complaint(done)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _find_commit(folder: Path, ref: str) -> _Commit:
    if ref.startswith("-"):  # git would take it for an option
        raise BuildError("a git ref can't start with '-'.")
    done = _git(folder, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
    sha = done.stdout.decode().strip()
    if done.returncode or not sha.isalnum():
        raise BuildError(
            f"git has no commit named '{ref}'. A shallow clone, as CI usually makes, lacks other"
            " branches and tags. Fetch the ref, or give actions/checkout `fetch-depth: 0`."
        )
    return _Commit(folder, sha)


def _include_patterns(data: bytes) -> list[str]:
    diagnostics = Diagnostics()  # not shown, since loading finds the same mistakes
    with diagnostics.collect():
        fields = read_fields(parse_document(text_of(data), diagnostics), keys.FILE, diagnostics)
        return [posixpath.normpath(text.value) for text in fields.texts("include")]
    return []


def _candidates(commit: _Commit, folder: str, patterns: list[str]) -> list[str]:
    """The files that `include` may match. Here `*` crosses folders; the loader is stricter."""
    loose = [pattern.replace("**/", "*") for pattern in patterns]
    prefix = f"{folder}/" if folder else ""
    return [
        path
        for path in (commit.paths() if patterns else [])
        if path.startswith(prefix) and _stays_inside(path)
        if any(fnmatchcase(path.removeprefix(prefix), pattern) for pattern in loose)
    ]


def _stays_inside(path: str) -> bool:
    return path.isprintable() and not Path(path).anchor and ".." not in Path(path).parts


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, input=stdin, capture_output=True)
    except FileNotFoundError:
        raise BuildError("reading a git ref needs git, which is not on PATH.") from None


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
