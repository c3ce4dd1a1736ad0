import pytest

from anialign.params import parse_assignments
from anialign.settings import Settings


@pytest.fixture
def settings():
    return lambda *assignments: Settings().changed(parse_assignments(assignments))
