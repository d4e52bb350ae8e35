"""A CXX for tests: `caching_compiler.py CACHE c++ ...`.

Every project compiles the same two runtime files, which take most of a small build's time.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

cache, *command = sys.argv[1:]


def after(flag):
    return Path(command[command.index(flag) + 1])


if "-c" not in command or after("-c").name not in ("runtime.cpp", "binding.cpp"):
    os.execvp(command[0], command)

parts = sorted(after("-c").resolve().parent.iterdir())
flags = [word for word in command if word.startswith(("-O", "-W", "-f", "-D")) or "/torch/" in word]
key = "".join([after("-c").name, *flags, *(part.read_text() for part in parts)])
cached = Path(cache, hashlib.sha256(key.encode()).hexdigest())
if cached.exists():
    shutil.copy(cached, after("-o"))
    names = " ".join(os.path.relpath(part) for part in parts)
    after("-MF").write_text(f"{after('-MT')}: {names}\n")
else:
    if code := subprocess.run(command).returncode:
        sys.exit(code)
    os.replace(shutil.copy(after("-o"), f"{cached}.{os.getpid()}"), cached)
