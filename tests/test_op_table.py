"""Each op of the table is a real function, whose signature and docstring tell the truth."""

import inspect
import pickle
import typing

import pytest

import tilewright as tw
from op_examples import example_call, run_example
from tilewright._table import OPS

every_op = pytest.mark.parametrize("name", OPS)


@every_op
def test_an_op_is_a_public_function_with_a_typed_signature(name):
    function = OPS[name].function
    assert getattr(tw if name in tw.ops.__all__ else tw.linalg, name) is function
    assert pickle.loads(pickle.dumps(function)) is function
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    assert all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters.values())
    assert set(typing.get_type_hints(function)) == {*parameters, "return"}


@every_op
def test_the_example_gives_what_it_shows(name):
    report = run_example(name)
    assert not report, report


@every_op
def test_the_entry_reads_each_argument_under_its_own_name(name):
    arguments = example_call(name)
    for parameter in arguments:
        with pytest.raises(TypeError, match=f"^{name}: {parameter} "):
            OPS[name].function(**{**arguments, parameter: object()})
