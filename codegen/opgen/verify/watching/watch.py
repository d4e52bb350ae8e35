"""`opgen.watch`: finds a package's ops.yaml, and watches its ops for the length of a block."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from opgen.build.manifest import BuildError
from opgen.loading.load import loaded_projects
from opgen.model.project import WRITER, Project
from opgen.project.steps import root_of
from opgen.recording.private.interception import intercepted
from opgen.spec.analysis.project import load_project
from opgen.verify.conformance.real_call import why_no_oracle
from opgen.verify.sampling.subject import Subject, extend_import_path, first_line
from opgen.verify.watching.report import OpReport, Report
from opgen.verify.watching.session import Session
from opgen.verify.watching.watcher import Watcher


@contextmanager
def watch(
    package: ModuleType,
    *,
    save: str | os.PathLike[str] | None = None,
    every: int = 1,
    on_mismatch: Literal["raise", "report"] = "raise",
    limit: float = 1.0,
    spec: str | os.PathLike[str] | None = None,
) -> Iterator[Report]:
    """Compare each call of the package's ops, and each gradient, with the op's reference.

    A call that differs raises `opgen.Mismatch`, unless `on_mismatch` is "report". It is left in
    the folder `save`, which takes at most `limit` GB. With `every=100`, one call in a hundred is
    checked. `spec` is the ops.yaml of a package that is installed from a wheel.
    """
    if type(every) is not int or every < 1:
        raise ValueError(f"every is {every!r}. Give a whole number from 1 up.")
    if on_mismatch not in ("raise", "report"):
        raise ValueError(f"on_mismatch is {on_mismatch!r}. Choose from 'raise' and 'report'.")
    if not 0 < limit < 1e6:
        raise ValueError(f"limit is {limit!r}. Give a positive number of GB.")
    if not isinstance(save, str | os.PathLike | None):
        raise TypeError(f"save is {save!r}. Name a folder.")
    generated = _generated_module(package)
    project, root = _project_of(generated, spec)
    extend_import_path(project, root)
    subjects = [Subject(op, root, generated) for op in project.ops]
    _check_references(package, subjects)
    session = Session(None if save is None else Path(save), limit * 1e9, on_mismatch == "raise")
    with ExitStack() as stack:
        stack.callback(session.end)
        for subject in subjects:
            op = subject.op
            tally = session.report.ops[op.schema.full_name] = OpReport(_remarks(subject))
            watcher = Watcher(subject, session, tally, every)
            stack.enter_context(intercepted(subject.description.overload, watcher, True))
            if writer := op.variants.get(WRITER):  # through which `out=` reaches the kernel
                overload = subject.library.ops[writer.schema.full_name].overload
                stack.enter_context(intercepted(overload, watcher, False))
        for op in project.existing:
            remark = "it is an `existing` function, which can't be watched"
            session.report.ops[op.schema.full_name] = OpReport((remark,))
        yield session.report
    if not any(tally.checked for tally in session.report.ops.values()):
        warnings.warn(f"opgen.watch checked no call.\n{session.report}", stacklevel=3)


def _generated_module(package: ModuleType) -> Any:
    if not isinstance(package, ModuleType):
        raise TypeError(f"watch takes the package that opgen generated, not {package!r}")
    if (generated := sys.modules.get(f"{package.__name__}._generated")) is None:
        raise BuildError(f"{package.__name__} is not a package that opgen generated")
    return generated


def _project_of(generated: Any, spec: str | os.PathLike[str] | None) -> tuple[Project, Path]:
    origin = generated._ops.library.origin
    if origin.namespace in loaded_projects:
        return loaded_projects[origin.namespace]
    path = origin.spec if spec is None else Path(spec)
    if path is None:
        raise BuildError(f"{generated.__file__} is not beside its ops.yaml. Pass that as `spec=`.")
    path = path / "ops.yaml" if path.is_dir() else path
    project = load_project(path)
    if project.namespace != origin.namespace:
        raise BuildError(f"{path} has the ops of {project.namespace}, not of {origin.namespace}")
    if project.digest != origin.spec_digest:
        raise BuildError(f"{generated.__file__} is not from {path} as it is now. {origin.cure}")
    return project, root_of(path)


def _check_references(package: ModuleType, subjects: list[Subject]) -> None:
    checkable = [subject for subject in subjects if not why_no_oracle(subject.op)]
    if not checkable:
        why = "; ".join(f"{s.op.schema.full_name}: {why_no_oracle(s.op)}" for s in subjects[:10])
        raise BuildError(f"no op of {package.__name__} can be checked ({why})")
    for subject in checkable:
        try:
            subject.imported_reference()
        except (ImportError, AttributeError) as error:
            what = f"{subject.op.reference}, the reference of {subject.op.schema.full_name}"
            raise BuildError(f"can't import {what}: {first_line(error)}") from None


def _remarks(subject: Subject) -> tuple[str, ...]:
    if any(kernel.is_inline for kernel in subject.op.kernels):
        return ("it is `inline`, so its calls inside a compiled graph are not seen",)
    return ()
