"""A CXX for tests: `caching_compiler.py CACHE c++ ...`.

Many projects are copies of one, so their own files need compiling only once. So does the runtime,
even where a test has a cache of its own, or both test processes want it at once.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

cache, *command = sys.argv[1:]


def after(flag):
    return command[command.index(flag) + 1]


# A precompiled header is large, and what follows one is quick.
if "-c" not in command or any(word.endswith("precompiled.h") for word in command):
    os.execvp(command[0], command)

output = after("-o")
preprocess = ["-E" if word == "-c" else "-" if word == output else word for word in command]
# This also writes the list of headers that ninja reads.
text = subprocess.run([*preprocess, "-P", "-dD"], capture_output=True)
if text.returncode:
    os.execvp(command[0], command)

# The prefix map names a copy of the runtime, and all that it does shows in the text.
flags = " ".join(word for word in command if re.match(r"-(?!fmacro-prefix-map)[OWfgmx]", word))
source = text.stdout
if "-iquote" in command:
    source = source.replace(os.fsencode(after("-iquote")), b"")  # as in `__FILE__`
cached = Path(cache, hashlib.sha256(flags.encode() + source).hexdigest())
with open(f"{cached}.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)  # the other test process may be at the same file
    if not cached.exists():
        if code := subprocess.run(command).returncode:
            sys.exit(code)
        os.replace(output, cached)
Path(output).unlink(missing_ok=True)
shutil.copy(cached, output)
