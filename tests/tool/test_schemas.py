"""The schema parser against torch's, and the JSON Schema against the loader."""

import json
import random
import re

import jsonschema
import pytest
import torch
import yaml

from opgen.model.position import Position
from opgen.spec.diagnostics import Mistake
from opgen.spec.syntax.document import Text
from opgen.spec.syntax.schema import BASE_TYPES, parse_schema
from support.commands import invoke
from support.corpus import native_schemas
from support.projects import ROOT, write

DEFAULTS = ["None", "1", "-2", "0.5", "1e-3", "True", "[]", "[1, 2]", "[0.5]", '"a\\"b"', "'cpu'"]


def ours(text):
    return parse_schema(Text(text, Position(1, 1), lines=[text]), "ns")


def random_schema(rng):
    def type_():
        base = rng.choice([*BASE_TYPES, *["Tensor", "int"] * 4])
        alias = rng.choice(["", "", "(a!)", "(b)", "!"]) if base == "Tensor" else ""
        return base + alias + rng.choice(["", "", "", "?", "[]", "[2]", "[]?", "?[]"])

    arguments = [
        f"{type_()} a{index}" + (f"={rng.choice(DEFAULTS)}" if rng.random() < 0.3 else "")
        for index in range(rng.randrange(4))
    ]
    if arguments and rng.random() < 0.3:
        arguments.insert(rng.randrange(len(arguments)), "*")
    returns = [type_() + rng.choice(["", f" r{index}"]) for index in range(rng.randrange(3))]
    return f"f{rng.choice(['', '.out'])}({', '.join(arguments)}) -> ({', '.join(returns)})"


def test_what_we_accept_means_the_same_to_torch():
    rng, accepted = random.Random(0), 0
    for _ in range(4000):
        text = random_schema(rng)
        try:
            schema = ours(text)
        except Mistake:
            assert "=" in text  # only defaults are held to more than torch's grammar
            continue
        accepted += 1
        if any(argument.takes_none for argument in schema.arguments):
            assert re.search(r"Tensor\S*\[\]\? a", text) and torch._C.parse_schema(str(schema))
            continue  # registered without its `?`
        theirs = torch._C.parse_schema(text)
        assert str(torch._C.parse_schema(str(schema))) == str(theirs)
        assert [
            (a.name, a.is_keyword_only, a.is_mutated, bool(a.default)) for a in schema.arguments
        ] == [(a.name, a.kwarg_only, a.is_write, a.has_default_value()) for a in theirs.arguments]
    assert accepted > 2000


def test_torchs_own_schemas_print_back_the_same():
    for text in native_schemas():
        assert str(torch._C.parse_schema(str(ours(text)))) == str(torch._C.parse_schema(text))


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft7Validator(json.loads(invoke(ROOT, "schema")))


@pytest.mark.parametrize(
    "folder", [".", "tests/projects/zoo", "tests/projects/forms", "examples/lie"]
)
def test_the_json_schema_accepts_what_the_loader_does(validator, folder):
    assert not list(validator.iter_errors(yaml.safe_load((ROOT / folder / "ops.yaml").read_text())))


@pytest.mark.parametrize("extra", ["autocast: fp8", "colour: red", "tensors: [x]", "structured: 2"])
def test_both_refuse_a_wrong_key_or_shape(validator, tmp_path, extra):
    text = f"namespace: m\nops:\n- func: f(Tensor x) -> Tensor\n  {extra}"
    assert not validator.is_valid(yaml.safe_load(text))
    assert "error:" in invoke(write(tmp_path, {"ops.yaml": text}), "check", code=1)
