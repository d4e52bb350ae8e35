"""`opgen.generate`."""

from __future__ import annotations

import os
from pathlib import Path

from opgen.build.manifest import BuildError
from opgen.build.own_build import Generated, describe
from opgen.project import steps
from opgen.spec import keys
from opgen.spec.diagnostics import InvalidProject


def generate(spec: str | os.PathLike[str] = "ops.yaml") -> Generated:
    """Regenerate what is stale, and return what a setup.py needs in order to compile it.

    It imports no torch. A mistake in the YAML ends the setup.py, with the report and no traceback.
    """
    path, abi = Path(spec), os.environ.get("OPGEN_ABI", "").lower() or None
    try:
        if abi not in (None, *keys.ABIS):
            raise BuildError(f"OPGEN_ABI is '{abi}'. Set it to one of {', '.join(keys.ABIS)}.")
        project = steps.load(path, abi)
        steps.write(steps.root_of(path), project)
    except InvalidProject as error:
        raise SystemExit(str(error)) from None
    except BuildError as error:
        raise SystemExit(f"opgen: error: {error}") from None
    return describe(path, project.generated_dir)
