from pathlib import Path

import numpy as np
import pytest

from anialign import workspace
from anialign.annotation import active_learning as uncertainty
from anialign.annotation.assignment import Assignment
from anialign.annotation.modes import Rate
from anialign.config.settings import Settings
from anialign.data.answers import Answer, AnswerLog, standing_answers
from anialign.data.collection import Collection
from anialign.errors import UserError


@pytest.fixture(autouse=True)
def in_a_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.DATA.mkdir()


def rate(assignment, name, count):
    for _ in range(count):
        key = assignment.offer((name, False), [])
        assignment.note(Answer("rate", name, key, {"scores": {}}, False))
        yield int(Path(assignment.mode.items[key].about["clip"]).stem)


def test_unlike_clips_come_first_and_every_fifth_is_another_raters(monkeypatch):
    workspace.CLIPS.write_text("clip\n" + "".join(f"{number}.mp4\n" for number in range(40)))
    # Four kinds of clip, ten of each.
    monkeypatch.setattr(
        uncertainty, "_features", lambda clips: np.eye(uncertainty.DIRECTIONS)[[int(clip.stem) % 4 for clip in clips]]
    )
    assignment = Assignment(Rate(Settings()), [])
    first, second = list(rate(assignment, "aki", 8)), list(rate(assignment, "ben", 10))
    assert sorted(number % 4 for number in first[:4]) == sorted(number % 4 for number in first[4:]) == [0, 1, 2, 3]
    assert [place for place, number in enumerate(second) if number in first] == [4, 9]


def test_a_fresh_database_and_an_old_copy_lose_nothing_to_each_other():
    AnswerLog(Path("old.db"), workspace.ANSWERS).add(
        [Answer("rate", "aki", item, {"scores": {}}, False) for item in "ab"]
    )
    AnswerLog(Path("old.db"), workspace.ANSWERS).synchronised()
    fresh = AnswerLog(Path("new.db"), workspace.ANSWERS)
    fresh.add([Answer("rate", "aki", "b", None, False), Answer("rate", "ben", "c", {"scores": {}}, False)])
    assert len(fresh.synchronised()) == 4
    assert [answer.item for answer in standing_answers(workspace.ANSWERS)] == ["a", "c"]
    workspace.ANSWERS.write_text('{"format": 99}\n')
    with pytest.raises(UserError, match="answers format 99 is newer"):
        fresh.synchronised()


def test_simulated_answers_never_mix_with_peoples(drawn):
    def answer(rater, simulated):
        return Answer("rate", rater, "a", {"about": {"clip": "a.mp4"}, "scores": {"motion": 0.5}}, simulated)

    drawn(name="data/a.mp4")
    log, found = AnswerLog(workspace.answer_log(), workspace.ANSWERS), []
    for given in (answer("script", True), answer("aki", False)):
        log.add([given])
        log.synchronised()
        collection = Collection.of_workspace(Settings())
        found.append((collection.rows("ratings")[["rater", "motion_value"]].values.tolist(), collection.simulated))
    assert found == [([["script", 3]], True), ([["aki", 3]], False)]


def test_answers_follow_a_corrected_prompt_and_outlive_a_removed_clip(drawn):
    drawn(name="data/a.mp4")
    workspace.CLIPS.write_text("clip,prompt\na.mp4,runs\n")
    said = (("aki", "a.mp4", "rnus"), ("ben", "a.mp4", "runs"), ("ben", "gone.mp4", ""))
    log = AnswerLog(workspace.answer_log(), workspace.ANSWERS)
    log.add(
        Answer("rate", who, clip, {"about": {"clip": clip, "prompt": text}, "scores": {"motion": 1}}, False)
        for who, clip, text in said
    )
    log.synchronised()
    assert Collection.of_workspace(Settings()).rows("ratings")["prompt"].tolist() == ["runs", "runs"]
