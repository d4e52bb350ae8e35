"""`opgen record`, and what it keeps."""

import errno
import signal
import sys

import pytest
import torch

from opgen.recording import writer
from opgen.recording.call import rebuilt
from opgen.recording.reader import read_recording
from support.commands import invoke
from support.projects import opgen, run, write
from support.recording import recording

pytestmark = pytest.mark.python_target

AWKWARD = """
    import atexit, os, pickle, sys, threading
    import oldlib, torch
    from math import hypot

    class Holder:
        length = hypot

    print(sys.argv, __name__, Holder().length(3, 4), pickle.loads(pickle.dumps(hypot))(6, 8))
    x = torch.ones(2, 2)
    assert torch.compile(oldlib.linear, backend="eager", fullgraph=True)(x, x).sum() == 8
    assert pickle.loads(pickle.dumps(oldlib.linear)) is oldlib.linear
    if hasattr(torch.jit, "script"):
        assert torch.jit.script(oldlib.functional.join)(x, x).shape == (4, 2)
    oldlib.functional.table.cache_clear()
    if not os.fork():
        oldlib.functional.noisy(x)
        sys.exit()
    os.wait()
    threading.Timer(0.2, oldlib.functional.gate, args=[x]).start()
    atexit.register(lambda: print("pickled", bool(pickle.dumps(Holder))))
    open("absent")
"""


def test_the_summary(library):
    summary = (library / "summary.txt").read_text()
    for line in (
        "oldlib.functional:linear: 10 calls of 10 shapes; kept the values of 10",
        "oldlib.functional:shuffled: 10 calls of 5 shapes; kept the values of 10",
        "oldlib.functional:apply: left out 5 calls: it has a value of type builtin_function",
        "oldlib::square: 5 calls of 5 shapes",
        "oldlib::fill: 5 calls of 5 shapes",
    ):
        assert f"opgen: {line}" in summary
    assert (library / "calls/.gitignore").read_text() == "*\n"


def test_the_program_runs_as_under_python(library, tmp_path):
    write(library, {"awkward.py": AWKWARD})
    targets = ("--of", "oldlib.functional", "--of", "math", "-o", tmp_path)
    output = run(
        sys.executable,
        "-m",
        "opgen",
        "record",
        *targets,
        "-m",
        "awkward",
        "-o",
        "-m",
        cwd=library,
        code=1,
    )
    assert f"[{str(library / 'awkward.py')!r}, '-o', '-m'] __main__ 5.0 10.0" in output
    assert "FileNotFoundError" in output and "runpy" not in output and "pickled True" in output
    names = {one.call.function for one in read_recording(tmp_path).calls}
    assert {name for name in names if "oldlib" in name} == {"oldlib.functional:gate"}
    assert "math:hypot" in names


def test_a_run_that_is_killed_keeps_its_calls(library, tmp_path):
    script = "import oldlib, os, torch\nfor n in range(3): torch.ops.oldlib.square(torch.ones(n))\n"
    write(library, {"killed.py": script + "os.kill(os.getpid(), 9)"})
    command = ("record", "--of", "oldlib:torch.ops.oldlib", "-o", tmp_path, "killed.py")
    opgen(*command, cwd=library, code=-signal.SIGKILL)
    with next(tmp_path.glob("*/calls.jsonl")).open("a") as log:
        log.write('{"function":"oldl')
    found = read_recording(tmp_path)
    found.check_memory()
    assert [(one.call.arguments[0].shape, one.count) for one in found.calls] == [
        ((n,), 1) for n in range(3)
    ]


def test_a_run_with_no_call_fails(library, tmp_path):
    write(library, {"idle.py": ""})
    output = opgen("record", "--of", "oldlib", "-o", tmp_path, "idle.py", cwd=library, code=1)
    assert "no call was recorded" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--of absent run.py", "can't import absent"),
        ("--of torch.ops.absent run.py", "Name the module that loads the ops"),
        ("--of json:torch.ops.absent run.py", "json registers no op in torch.ops.absent"),
        ("--of json:dumps run.py", "--of takes a module"),
        ("--of errno run.py", "errno has no function of its own"),
        ("--of json pytest", "there is no script pytest"),
        ("--of json -o . run.py", "has other files"),
        ("--of json --limit 1e-6 run.py", "no room within --limit"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.argv", [])
    write(tmp_path, {"run.py": "raise SystemExit(7)"})
    assert message in invoke(tmp_path, "record", *arguments.split(), code=1)
    assert not (tmp_path / ".gitignore").exists()


def test_strides_shared_memory_and_writes_come_back(tmp_path):
    def rotate_(q, k, table):
        q.mul_(2)
        return q, table[1], k + 1

    qk, table = torch.arange(4096.0).view(64, 64)[40:43], torch.arange(6).view(2, 3)
    arguments = [qk[:, 1:4].T, qk[0, 8:9].expand(5), table]
    before = [one.clone() for one in arguments]
    with recording(tmp_path) as call:
        results = call(rotate_, *arguments)
    (recorded,) = read_recording(tmp_path).calls
    memory = recorded.memory()
    q, k, _ = found = rebuilt(recorded.call.arguments, memory)
    torch.testing.assert_close(found, before)
    assert (q.stride(), k.stride(), k.data_ptr() - q.data_ptr()) == ((1, 64), (0,), 28)
    assert q.data_ptr() % 64 == arguments[0].data_ptr() % 64 and len(memory[0]) < 600
    torch.testing.assert_close(rebuilt(recorded.call.result, recorded.afterwards(memory)), results)
    assert list(recorded.call.written) == [0]


def size_of(folder):
    return sum(-(-path.stat().st_size // 4096) * 4096 for path in folder.rglob("*"))


def test_the_folder_keeps_its_limit_and_room_for_something_new(tmp_path):
    for _ in range(2):
        with recording(tmp_path, limit=1e6) as call:
            for size in range(300):
                call(torch.neg, torch.ones(2000 + size))
            call(torch.neg, torch.ones(1 << 20))
            call(torch.abs, torch.ones(2000, dtype=torch.int16))
    found = read_recording(tmp_path)
    assert size_of(tmp_path) <= 1e6
    assert (
        sum(one.count for one in found.calls) + found.left_out["old:neg", "--limit was reached"]
        == 2 * 302
    )
    assert [one.has_values for one in found.calls if one.call.name == "abs"] == [True, True]
    assert found.left_out["old:neg", "values did not fit in --limit"] > 100


def test_the_counts_are_bounded_but_a_new_kind_is_kept(tmp_path):
    with recording(tmp_path) as call:
        for number in range(1, 1101):
            call(torch.mul, torch.ones(2), number)
        call(torch.mul, torch.ones(2).half(), 1)
        for _ in range(300):
            call(torch.neg, torch.ones(2))
    found = read_recording(tmp_path)
    products = [one for one in found.calls if one.call.name == "mul"]
    assert (len(products), sum(one.has_values for one in products)) == (1001, 65)
    assert found.left_out["old:mul", "it had more than 1000 shapes"] == 100
    assert [one.count for one in found.calls if one.call.name == "neg"] == [300, 0, 0, 0]


def test_what_cannot_be_stored_breaks_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    loop, x = [], torch.ones(2)
    loop.append(loop)
    with recording(tmp_path) as call:
        for value in ({"a": 1}, x.to_sparse(), x.to("meta"), loop):
            assert call(id, value) == id(value)
        assert call(dict, a=1) == {"a": 1}
        assert call(torch.neg, x, out=torch.empty(0)).tolist() == [-1, -1]
        with pytest.raises(IndexError):
            call(torch.sum, x, 3)
        call(torch.abs, x)
        monkeypatch.setattr(writer, "_write_memory", full)
        assert call(torch.exp, x * 0).tolist() == [1, 1]
    found = read_recording(tmp_path)
    assert [one.call.name for one in found.calls] == ["abs"]
    assert [why for _, why in found.left_out] == [
        "it has a value of type dict",
        "it has a tensor that is not plain strided memory",
        "storing it failed: RecursionError",
        "it has a value of type dict",
        "it has an argument that the call resizes",
        "it raised",
        "storing it failed: No space left on device",
    ]
