"""The cache of what all projects share. A small file stands in for the runtime."""

import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from opgen.build import cache
from support.projects import replace_in, run, write

FILES = {
    "runtime.cpp": '#include "value.h"\nint value() { return VALUE; }\nauto file = __FILE__;',
    "value.h": "#define VALUE 1",
    "compiler.txt": "one compiler",
    "cxx": '#!/bin/sh\ncase " $* " in *" -c "*) echo compiled;; esac\nexec c++ "$@"',
}


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGEN_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache/compiled").glob("*"))


@pytest.fixture
def new_project(tmp_path, entries):
    def create(name):
        (write(tmp_path / name, FILES) / "cxx").chmod(0o755)
        return tmp_path / name

    return create


def command_for(project, *flags):
    return [sys.executable, "-S", cache.__file__, project / "runtime.cpp", "out", "./cxx", *flags]


def compiles(project, *flags, **options):
    """Whether the compiler had to run."""
    return "compiled" in run(*command_for(project, *flags), cwd=project, **options)


def object_of(project):
    return (project / "out.tmp").read_bytes()


def test_a_second_project_gets_the_same_object_and_its_own_headers(new_project):
    first, second = new_project("first"), new_project("second")
    assert compiles(first) and not compiles(second)
    assert object_of(second) == object_of(first)
    assert b"first" not in object_of(second)
    assert str(second / "value.h") in (second / "out.d").read_text()


def test_whatever_could_change_the_object_is_in_its_key(new_project):
    project = new_project("first")
    assert compiles(project) and compiles(project, "-O1") and not compiles(project)
    edits = [("value.h", "1", "2"), ("value.h", "2", "2 // two"), ("compiler.txt", "one", "other")]
    for file, old, new in edits:
        replace_in(project / file, old, new)
        assert compiles(project)
    assert compiles(new_project("second"), "-g") and compiles(new_project("third"), "-g")


@pytest.mark.parametrize("damage", [lambda text: text[:100], lambda text: text[::-1]])
def test_a_damaged_entry_is_replaced(new_project, entries, damage):
    compiles(project := new_project("first"))
    whole, (entry,) = object_of(project), entries()
    entry.write_bytes(damage(whole))
    assert compiles(project) and not compiles(project)
    assert object_of(project) == whole


@pytest.mark.parametrize("setting", ["off", "value.h/cache"], ids=["off", "unwritable"])
def test_it_is_never_needed(new_project, setting):
    project = new_project("first")
    for _ in range(2):
        assert compiles(project, env={"OPGEN_CACHE_DIR": setting})
    assert {path.name for path in project.iterdir()} == {*FILES, "out.tmp", "out.d"}


def test_a_precompiled_header_is_a_link_that_is_made_again_when_it_breaks(
    new_project, entries, monkeypatch
):
    def precompile(project):
        monkeypatch.chdir(project)
        assert (
            cache.compile_through_cache("value.h", "value.h.receipt", ["c++", "-x", "c++-header"])
            == 0
        )
        return (project / "value.h.receipt.tmp").replace(project / "value.h.receipt")

    first, second = new_project("first"), new_project("second")
    receipts = [precompile(first), precompile(second)]
    (entry,) = entries()
    assert (first / "value.h.gch").readlink() == (second / "value.h.gch").readlink() == entry
    cache.forget_lost_headers(first)
    assert receipts[0].exists()
    entry.write_bytes(b"damaged")
    cache.forget_lost_headers(first)
    entry.unlink()
    cache.forget_lost_headers(second)
    assert not any(receipt.exists() for receipt in receipts)
    monkeypatch.setenv("OPGEN_CACHE_DIR", "off")
    precompile(first)
    assert (first / "value.h.gch").is_file() and not (first / "value.h.gch").is_symlink()


def test_by_default_it_is_in_the_users_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("OPGEN_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.cache_root() == tmp_path / ".cache/opgen"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert cache.cache_root() == tmp_path / "other/opgen"


def test_a_failure_is_told_and_not_kept(new_project, entries):
    replace_in((project := new_project("first")) / "value.h", "1", "nope")
    assert "nope" in run(*command_for(project), cwd=project, code=1)
    assert entries() == []


def test_a_full_disk_leaves_no_entry(new_project, entries):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, resource.RLIM_INFINITY))

    # The compiler lifts the limit, so only the cache's own write fails.
    replace_in((project := new_project("first")) / "cxx", "exec", "ulimit -Sf unlimited; exec")
    subprocess.run(command_for(project), cwd=project, preexec_fn=limit, check=True)
    assert len(object_of(project)) > 500 and entries() == []


def test_builds_at_once_all_get_a_whole_object(new_project, entries):
    projects = [new_project(str(index)) for index in range(6)]
    with ThreadPoolExecutor(len(projects)) as pool:
        assert any(list(pool.map(compiles, projects)))
    (entry,) = entries()
    assert set(map(object_of, projects)) == {entry.read_bytes()}


def test_the_entries_used_longest_ago_make_room(new_project, entries, monkeypatch):
    monkeypatch.chdir(project := new_project("first"))

    def use(value):
        before = set(entries())
        assert cache.compile_through_cache("runtime.cpp", "out", ["c++", f"-DN={value}"]) == 0
        return set(entries()) - before

    (first,), (second,) = use(1), use(2)
    (mine := first.with_name("mine")).write_text("not an entry")
    for age, path in enumerate((mine, first, second)):
        os.utime(path, (age, age))
    use(1)
    monkeypatch.setattr(cache, "LARGEST", 2 * len(object_of(project)))
    (third,) = use(3)
    assert set(entries()) == {mine, first, third}
