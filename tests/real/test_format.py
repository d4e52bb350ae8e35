"""The recorded folder, as a stored format."""

import json
import math
import runpy
import shutil

import pytest
import torch

from opgen.build.manifest import BuildError
from opgen.recording.call import as_memory, rebuilt
from opgen.recording.encoding import checksum_of
from opgen.recording.reader import read_recording
from support.projects import replace_in
from support.recording import recording
from support.released import RELEASED

VERSION_1 = RELEASED / "recording-1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VERSION_1 / "calls", tmp_path / "calls")


@pytest.mark.parametrize("is_new", [False, True])
def test_version_1_opens_whole(tmp_path, is_new):
    if is_new:
        with recording(tmp_path, limit=2e5) as call:
            runpy.run_path(VERSION_1 / "make.py")["make_calls"](call)
    found = read_recording(tmp_path if is_new else VERSION_1 / "calls")
    first, second, write, again, drawn, seeded, large = found.calls
    constants = [None, True, 2**40, 0.1, -math.inf, 1 + 2j, "ü\n", [[1], []]]
    assert (first.call.arguments, first.call.result) == (constants, constants)
    assert first.call.keywords == {"key": torch.float16}
    *named, empty = rebuilt(second.call.arguments, second.memory())
    assert named == [torch.device("cuda:1"), torch.strided, torch.channels_last]
    assert empty.shape == (0, 3)

    x, y = rebuilt(write.call.arguments, memory := write.memory())
    assert (x.tolist(), y.tolist(), x.dtype, x.stride()) == (
        [1, 5, 9],
        [3, 7, 11],
        torch.bfloat16,
        (4,),
    )
    results = rebuilt(write.call.result, write.afterwards(memory))
    assert [one.tolist() for one in results] == [[12, 20], [8, 24, 40]]
    assert (write.count, again.count, write.call.function) == (3, 0, "old:write")

    assert drawn.call.autocast == {"cpu": torch.bfloat16} and drawn.call.arguments[0].requires_grad
    torch.set_rng_state(as_memory(drawn.call.random["cpu"]))
    assert torch.equal(rebuilt(drawn.call.result, drawn.memory()), torch.rand(2))
    _, generator = rebuilt(seeded.call.arguments, memory := seeded.memory())
    assert torch.equal(rebuilt(seeded.call.result, memory), torch.rand(1, generator=generator))
    assert not large.has_values and large.call.arguments[0].shape == (1 << 18,)
    assert sorted(found.left_out.values()) == [1, 1]


def edit(name, change):
    def damage(folder):
        (path,) = folder.rglob(name)
        path.write_bytes(change(path.read_bytes()))

    return damage


def with_third_line(old, new):
    """With a right checksum, as another program might write it."""

    def change(content):
        lines = content.splitlines(keepends=True)
        assert old in lines[2]
        record = json.loads(lines[2].replace(old, new, 1))
        del record["crc32"]
        lines[2] = json.dumps(record | {"crc32": checksum_of(record)}).encode() + b"\n"
        return b"".join(lines)

    return edit("calls.jsonl", change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "not a recording of calls: there is no such folder"),
        (lambda folder: (folder / "recording.json").unlink(), "it has no recording.json"),
        (edit("recording.json", lambda _: b""), "recording.json is damaged"),
        (edit("recording.json", lambda _: b"[1]"), "doesn't give the format and its version"),
        (
            edit("recording.json", lambda text: text.replace(b"1", b"2")),
            "version 2.* Upgrade opgen",
        ),
        (lambda folder: next(folder.rglob("3.bin")).unlink(), "3.bin is damaged"),
        (edit("3.bin", lambda data: data[:-1]), "3.bin is damaged: it should be a file of"),
        (edit("3.bin", lambda data: data[::-1]), "3.bin is damaged: its checksum"),
        (edit("counts.json", lambda text: text[:-5]), "counts.json is damaged"),
        (edit("calls.jsonl", lambda text: text.replace(b"0.1", b"0.2")), "jsonl:1 is damaged"),
        (edit("calls.jsonl", lambda text: b"\xff\0" + text), "jsonl:1 is damaged"),
        (edit("calls.jsonl", lambda text: text[:2000]), r"it has \d of at least 7 lines"),
        (with_third_line(b'"stride":[4]', b'"stride":[400]'), "jsonl:3 .*outside its block"),
        (with_third_line(b'"stride":[4]', b'"stride":[-4]'), "-4 is no size"),
        (with_third_line(b'"bfloat16"', b'"load"'), "has no dtype 'load'"),
        (with_third_line(b'"written"', b'"other"'), "it lacks 'written'"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(BuildError, match=message):
        read_recording(folder).check_memory()


def test_a_newer_folder_is_not_added_to(folder):
    replace_in(folder / "recording.json", "1", "2")
    with pytest.raises(BuildError, match="version 2"), recording(folder):
        pass


def test_text_that_another_system_saved_reads_the_same(folder):
    expected = [one.call for one in read_recording(folder).calls]
    for path in folder.rglob("*.json*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (folder / ".DS_Store").touch()
    assert [one.call for one in read_recording(folder).calls] == expected
