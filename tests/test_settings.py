import pytest

from anialign.config.params import parse_assignments, read_settings, write_settings
from anialign.config.settings import Settings
from anialign.errors import UserError


def changed(*assignments):
    return Settings().changed(parse_assignments(assignments))


def test_assignments_take_numbers_lists_and_nothing():
    settings = changed("finetune.learning_rate=3e-5", "ratings.scale=[1,10]", "finetune.beta=9", "finetune.beta=")
    assert (settings.finetune.learning_rate, settings.ratings.scale, settings.finetune.beta) == (3e-5, [1, 10], None)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("finetune.betta=1", "Did you mean finetune.beta?"),
        ("finetun.beta=1", "Did you mean finetune.beta?"),
        ("beta=1", "Did you mean finetune.beta?"),
        ("finetune.beta=-1", "finetune.beta is -1"),
        ("finetune.beta=.nan", "finetune.beta is nan"),
        ("finetune.beta=yes please", "finetune.beta is 'yes please'"),
        ("finetune.beta", "write KEY=VALUE"),
        ("ratings.scale=[5,1]", "worst rating first"),
        ("ratings.scale=[1,", "not valid YAML"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(UserError) as error:
        changed(assignment)
    assert message in str(error.value)


def test_writing_settings_keeps_the_users_comments(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("finetune:\n  beta: 20  # higher froze the clips\n")
    write_settings(path, read_settings(path).changed({"seed": 3}))
    assert "# higher froze the clips" in path.read_text()
    assert (read_settings(path).seed, read_settings(path).finetune.beta) == (3, 20)
