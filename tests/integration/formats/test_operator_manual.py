"""docs/operators.md, and the promise in it that everything listed is tested."""

from tests.tools import operator_manual


def test_every_operator_and_type_is_tested_and_in_the_manual() -> None:
    operators = operator_manual.registry()
    untested = {name: op.untested_types for name, op in operators.items() if op.untested_types}
    assert not untested, f"no test has a `covers` mark for these: {untested}"
    is_current = operator_manual.PATH.read_text() == operator_manual.manual(operators)
    assert is_current, "docs/operators.md is out of date: run `make operator-manual`"


def test_the_list_of_nnapi_operations_is_whole() -> None:
    assert len(set(operator_manual.NNAPI)) == 106
