"""A CXX for tests: `caching_compiler.py CACHE c++ ...`.

Many projects are copies of one, so their own files need compiling only once.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

cache, *command = sys.argv[1:]


def after(flag):
    return command[command.index(flag) + 1]


# opgen's own cache has what is of no project. What follows a precompiled header is quick.
if "-c" not in command or "-iquote" not in command or "precompiled.h" in command:
    os.execvp(command[0], command)

output = after("-o")
preprocess = ["-E" if word == "-c" else "-" if word == output else word for word in command]
# This also writes the list of headers that ninja reads.
text = subprocess.run([*preprocess, "-P", "-dD"], capture_output=True)
if text.returncode:
    os.execvp(command[0], command)

flags = " ".join(word for word in command if word.startswith(("-O", "-W", "-f", "-g", "-m", "-x")))
source = text.stdout.replace(os.fsencode(after("-iquote")), b"")  # as in `__FILE__`
cached = Path(cache, hashlib.sha256(flags.encode() + source).hexdigest())
with open(f"{cached}.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)  # the other test process may be at the same file
    if not cached.exists():
        if code := subprocess.run(command).returncode:
            sys.exit(code)
        os.replace(output, cached)
Path(output).unlink(missing_ok=True)
shutil.copy(cached, output)
