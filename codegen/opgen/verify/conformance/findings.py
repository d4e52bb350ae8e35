"""The outcomes of a run so far, as text, as JSON and as JUnit's XML."""

from __future__ import annotations

import json
import re
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import torch

from opgen.verify.conformance.checks import REPLAY
from opgen.verify.conformance.outcome import NONE_PASSED, Outcome, Status
from opgen.verify.conformance.runner import Result
from opgen.verify.sampling.selection import Selection, Unit
from opgen.verify.table import WIDTH, format_in_bands

_NOT_RUN = "-"
_WORDS = {
    Status.PASSED: "passed", Status.FAILED: "failed", Status.SKIPPED: "skipped",
    Status.NOT_APPLICABLE: "n/a", Status.WAIVED: "waived", Status.LACKS: "lacking",
}  # fmt: skip
_COUNTED_IF_ANY = (Status.WAIVED, Status.LACKS)
_NOT_IN_XML = re.compile("[^\t\n -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def repeat_command(spec: Path, selection: Selection, result: Result) -> str:
    unit = result.unit
    command = ["opgen", "test", str(spec), "--op", unit.op.schema.full_name]
    command += ["--kernel", unit.kernel] if unit.kernel else []
    if result.check == REPLAY:
        return shlex.join([*command, "--calls", str(selection.calls), *result.outcome.flags])
    command += ["--check", result.check, "--seed", str(selection.seed), *result.outcome.flags]
    command += ["--quick"] if selection.is_quick else []
    command += ["--memory", f"{selection.memory:g}"] if selection.memory else []
    return shlex.join(command)


def failure_report(spec: Path, selection: Selection, result: Result) -> str:
    unit, check, outcome = result
    lines = [f"FAIL {unit} {check}: {outcome.message}"]
    if outcome.arguments:
        lines.append(f"  arguments: {outcome.arguments}")
    return "\n".join([*lines, f"  repeat: {repeat_command(spec, selection, result)}"])


def why_not_passed(outcome: Outcome) -> str:
    if outcome.status is Status.NOT_APPLICABLE:
        return "n/a: " + ("; ".join(outcome.notes) or "ops.yaml doesn't claim this")
    is_labelled = outcome.status in (Status.WAIVED, Status.LACKS)
    return f"{outcome.status.value}: {outcome.message}" if is_labelled else outcome.message


@dataclass
class Findings:
    spec: Path
    selection: Selection
    units: list[Unit]
    checks: list[str]
    notes: list[str] = field(default_factory=list)  # on the run as a whole
    _found: dict[tuple[str, str], Result] = field(default_factory=dict)  # by unit and check
    _saved: dict[tuple[str, str], Path | None] = field(default_factory=dict)

    def add(self, result: Result, saved: Path | None) -> None:
        key = str(result.unit), result.check
        self._found[key], self._saved[key] = result, saved

    @property
    def _cells(self) -> list[tuple[str, str]]:
        """In the order of the table."""
        return [(str(unit), check) for unit in self.units for check in self.checks]

    @property
    def results(self) -> list[Result]:
        return [self._found[key] for key in self._cells if key in self._found]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(result.outcome.status for result in self._found.values())

    @property
    def missing(self) -> int:
        """How many checks have not run."""
        return len(self.units) * len(self.checks) - len(self._found)

    @property
    def is_success(self) -> bool:
        return (
            self.counts[Status.PASSED] > 0 and not self.counts[Status.FAILED] and not self.missing
        )

    def progress(self) -> str:
        done = len(self._found)
        waited_for = " ".join(next((key for key in self._cells if key not in self._found), ()))
        return f"[{done}/{done + self.missing}, {self.counts[Status.FAILED]} failed] {waited_for}"

    def failure(self, result: Result, was_to_be_saved: bool) -> str:
        report = failure_report(self.spec, self.selection, result)
        saved = self._saved[str(result.unit), result.check] or "no, since only opgen can repeat it"
        return f"{report}\n  saved: {saved}\n" if was_to_be_saved else f"{report}\n"

    def summary(self) -> str:
        def cell(unit: Unit, check: str) -> str:
            result = self._found.get((str(unit), check))
            return result.outcome.status.value if result else _NOT_RUN

        rows = [[str(unit), *(cell(unit, check) for check in self.checks)] for unit in self.units]
        lines = [format_in_bands([["op", *self.checks], *rows]), "", *self._remarks()]
        lines += (f"note: {note}" for note in self.notes)
        counts = self.counts
        if not counts[Status.FAILED] and not counts[Status.PASSED] and not self.missing:
            lines.append(f"FAIL: {NONE_PASSED}")
        shown = (status for status in _WORDS if counts[status] or status not in _COUNTED_IF_ANY)
        totals = ", ".join(f"{counts[status]} {_WORDS[status]}" for status in shown)
        interrupted = f"; interrupted, with {self.missing} not run" if self.missing else ""
        return "\n".join([*lines, totals + interrupted])

    def _remarks(self) -> Iterator[str]:
        about: dict[str, dict[str, None]] = defaultdict(dict)  # the ops, by remark
        for unit, check, outcome in self.results:
            if outcome.status is Status.SKIPPED:
                about[f"skipped ({outcome.message})"][str(unit)] = None
            elif outcome.status is Status.WAIVED:
                about[f"waived {check} ({outcome.message})"][str(unit)] = None
            elif outcome.status is Status.LACKS:
                why = textwrap.shorten(outcome.message, 2 * WIDTH)
                about[f"lacks {check} ({why})"][str(unit)] = None
            for note in outcome.notes:
                about[f"note ({note})"][str(unit)] = None
        for remark, names in sorted(about.items()):
            is_of_all = len(names) == len(self.units) > 3
            yield f"{remark}: {'every op' if is_of_all else ', '.join(names)}"

    def as_json(self) -> str:
        def record(result: Result) -> dict[str, object]:
            unit, check, outcome = result
            saved, has_failed = self._saved[str(unit), check], outcome.status is Status.FAILED
            return {
                "op": unit.op.schema.full_name,
                "kernel": unit.kernel,
                "check": check,
                "status": outcome.status.value,
                "message": outcome.message,
                "notes": outcome.notes,
                "arguments": outcome.arguments,
                "repeat": repeat_command(self.spec, self.selection, result) if has_failed else "",
                "saved": str(saved or ""),
            }

        report = {
            "torch": torch.__version__,
            "seed": self.selection.seed,
            "passed": self.is_success,
            "interrupted": bool(self.missing),
            "notes": self.notes,
            "results": list(map(record, self.results)),
        }
        return json.dumps(report, indent=2)

    def as_junit(self) -> bytes:
        suite = ElementTree.Element("testsuite", name="opgen")

        def add(owner: str, name: str, tag: str = "", message: str = "", text: str = "") -> None:
            case = ElementTree.SubElement(suite, "testcase", classname=owner, name=name)
            if tag:
                child = ElementTree.SubElement(case, tag, message=_NOT_IN_XML.sub("?", message))
                child.text = _NOT_IN_XML.sub("?", text)

        for result in self.results:
            unit, check, outcome = result
            if outcome.status is Status.FAILED:
                report = failure_report(self.spec, self.selection, result)
                add(str(unit), check, "failure", outcome.message, report)
            elif outcome.status is Status.PASSED:
                add(str(unit), check)
            else:
                add(str(unit), check, "skipped", why_not_passed(outcome))
        if not self.is_success and (self.missing or not self.counts[Status.FAILED]):
            why = (
                f"interrupted, with {self.missing} checks not run" if self.missing else NONE_PASSED
            )
            add("opgen", "run", "error", why)
        suite.set("tests", str(len(suite)))
        for tag, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
            suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
        ElementTree.indent(suite)
        xml: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
        return xml
