"""Drafts an op's `tensors` and `dtypes` from its fake kernel."""

from __future__ import annotations

import logging
import multiprocessing
import os
import re
import sys
from collections import Counter
from multiprocessing.connection import Connection

import torch

from opgen.importing.entry import form, rule_lines, todo
from opgen.importing.fake_calls import FakeKernel, Symbols
from opgen.importing.first_call import find_call
from opgen.importing.input_rules import BATCH, Form, Inputs, broadcasting, find_inputs
from opgen.importing.result_rules import Result, find_results
from opgen.importing.verification import Verdict, verify
from opgen.model.dtypes import DTYPES

_SECONDS = 60


def draft_rules(fake: FakeKernel) -> list[str]:
    """The entry's lines, or none if nothing is known.

    A child runs the kernel, as one in C++ can end the process: by dividing by a 0, most often.
    """
    if any(value.is_list for value in fake.schema.tensor_arguments):
        return []
    if not all(result.is_tensor for result in fake.schema.fresh_returns):
        return []
    symbols = Symbols()
    with symbols.mode:  # so that torch's late imports happen once, and not in each child
        torch.empty(symbols.new("size", 2)).new_empty(2)
    if sys.platform == "win32":  # which can't fork, so the riskiest size is left out
        return find_rules(fake, tries_zero=False)
    context = multiprocessing.get_context("fork")
    for tries_zero in (True, False):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_in_child, args=(fake, tries_zero, writer))
        child.start()
        writer.close()
        try:
            return list(reader.recv()) if reader.poll(_SECONDS) else []
        except EOFError:
            pass
        finally:
            reader.close()
            child.kill()
            child.join()
    return []


def _in_child(fake: FakeKernel, tries_zero: bool, writer: Connection) -> None:
    logging.disable()  # torch logs each call that is refused
    with open(os.devnull, "w") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
    writer.send(find_rules(fake, tries_zero))


def find_rules(fake: FakeKernel, tries_zero: bool) -> list[str]:
    guesses: dict[int, list[str]] = {}
    tried = []
    for rank in range(5):
        start = find_call(fake, rank)
        if start is None or start in tried:
            continue
        tried.append(start)
        found = find_inputs(fake, start)
        for inputs in filter(None, (found, broadcasting(found))):
            results = find_results(fake, inputs)
            if results is None:
                continue
            verdict = verify(fake, inputs, results, tries_zero)
            rules = _rules(fake, inputs, results)
            if not verdict.fault:
                if not rules:
                    return []
                return _lines(inputs, rules) + _doubts(fake, inputs, rules, verdict)
            if rules:
                why = todo(f"`tensors`. These fit only some calls of the fake: {verdict.fault}")
                guesses.setdefault(rank, why + [f"# {line}" for line in _lines(inputs, rules)])
    # Matrices show more of an op than vectors do.
    return guesses[min(guesses, key=lambda rank: abs(rank - 2))] if guesses else []


def _axes(one: Form) -> list[str]:
    axes = [str(dim) for dim in one.dims]
    if one.group:
        axes.insert(one.position, BATCH if one.group == BATCH else f"*{one.group}")
    return axes


def _rules(fake: FakeKernel, inputs: Inputs, results: list[Result]) -> dict[str, str]:
    given = {name: Result(one.dtype, tuple(_axes(one))) for name, one in inputs.forms.items()}
    required = [value.name for value in fake.schema.tensor_arguments if not value.is_optional]
    uses = Counter(
        word
        for rule in (*given.values(), *results)
        for word in re.findall(r"\w+", " ".join((rule.dtype, *rule.axes)))
    )
    rules = {}
    for name, rule in given.items():
        is_any_shape = rule.axes == (f"*{inputs.forms[name].group}",) and uses[rule.axes[0][1:]] < 2
        is_any_dtype = uses[rule.dtype] < 2 and _is_open(inputs.dtypes.get(rule.dtype, []))
        if not (is_any_shape and is_any_dtype):
            unused = {size for size in inputs.sizes if uses[size] < 2} - inputs.integers.keys()
            rules[name] = form(rule.dtype, ["_" if a in unused else a for a in rule.axes])
    for value, result in zip(fake.schema.fresh_returns, results, strict=True):
        same = next((name for name in required if given[name] == result), None)
        rules[value.name] = f"like({same})" if same else form(result.dtype, list(result.axes))
    return rules


def _is_open(dtypes: list[str]) -> bool:
    """Whether most dtypes pass. The few that fail then reflect torch's meta functions."""
    return len(dtypes) > len(DTYPES) // 2


def _lines(inputs: Inputs, rules: dict[str, str]) -> list[str]:
    # The first rule's variable is T, whichever was found first.
    used = (word for word in re.findall(r"\w+", " ".join(rules.values())) if word in inputs.dtypes)
    renamed = dict(zip(dict.fromkeys(used), inputs.dtypes, strict=False))
    rules = {n: re.sub(r"\w+", lambda m: renamed.get(m[0], m[0]), r) for n, r in rules.items()}
    dtypes = {new: inputs.dtypes[old] for old, new in renamed.items()}
    return rule_lines({name: some for name, some in dtypes.items() if not _is_open(some)}, rules)


def _doubts(fake: FakeKernel, inputs: Inputs, rules: dict[str, str], verdict: Verdict) -> list[str]:
    lines = []
    if unknown := [name for name in inputs.forms if name not in rules]:
        lines += todo(f"rules for {', '.join(unknown)}, which the fake kernel doesn't check")
    if any(_is_open(inputs.dtypes.get(f.dtype, [])) for n, f in inputs.forms.items() if n in rules):
        lines += todo("`dtypes`; the fake kernel takes any")
    if verdict.refusal:
        lines += todo(f"`require`; the fake kernel refuses some calls: {verdict.refusal[:200]}")
    if texts := [argument.name for argument in fake.schema.arguments if argument.base == "str"]:
        lines += todo(f"check the rules for other values of {', '.join(texts)}; one was tried")
    return lines
