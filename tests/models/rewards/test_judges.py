"""The plug-ins `judge` and `remote`, against servers on loopback, and judges in the gate."""

import logging
import sys
import time
import traceback
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from reward_servers import chat_model, completion, picture, pictures_in, serving
from servers import Servers

from anialign import Reward, Sample, UserError
from anialign.config.params import parse_assignments, read_settings, write_settings
from anialign.config.settings import EvaluateSettings, RewardSettings, Settings
from anialign.demo.animation import Faults, animate
from anialign.demo.drawing import start_image
from anialign.demo.scene import FPS, Scene
from anialign.flows.form import Form
from anialign.io.video import write_video
from anialign.models.evaluation.gate import checks_of
from anialign.models.evaluation.measuring import Case, measure
from anialign.models.evaluation.ranking import ranking
from anialign.models.evaluation.results import results
from anialign.models.rewards import client
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward
from anialign.reports.comparison import comparison_page
from anialign.tasks.code import code_hashes

KEY = "sk-hush/7f3a9c"
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
YES = completion([("Yes", 0.6), ("No", 0.2)])


@pytest.fixture(autouse=True)
def fresh_cache_and_no_waiting(tmp_path, monkeypatch):
    monkeypatch.setenv("ANIALIGN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0)


def grey(level=0, prompt="a girl waves", image=200):
    """Nine flat frames, each 10 brighter than the last."""
    frames = np.stack([np.full((32, 64, 3), level + 10 * number, np.uint8) for number in range(9)])
    return Sample(frames, 8, prompt, None if image is None else np.full((32, 64, 3), image, np.uint8))


def reward(use, server=None, **options):
    options |= {"url": server.url, "model": "m"} if server else {}
    return Reward.of({"x": use, "always": lambda samples: [1] * len(samples)}, options={"x": options})


def scores(use, server, samples, **options):
    return reward(use, server, **options).score(samples)["x"].tolist()


def question_in(body):
    return body["messages"][0]["content"][-1]["text"]


def test_the_judge_sees_the_start_image_then_ordered_frames_and_the_prompt_as_text():
    with serving(lambda body: YES) as server:
        sample = grey(prompt=r"{image} {0} \1 <image> 少女")
        scores("judge", server, sample, questions=["Is {prompt} in {image}? {}"], frames=3, size=32)
    [request] = server.requests
    body = request["body"]
    assert (request["path"], body["model"], body["logprobs"]) == ("/v1/chat/completions", "m", True)
    assert [(shown.size, shown.getpixel((0, 0))[0]) for shown in pictures_in(body)] == [
        ((32, 16), level) for level in (200, 0, 40, 80)
    ]
    assert question_in(body) == r"Is {image} {0} \1 < image> 少女 in the start image? {} Answer Yes or No."


@pytest.mark.parametrize(
    ("chances", "score"),
    [
        ([("Yes", 0.4), (" yes", 0.2), ("No", 0.2), ("Yesterday", 0.1)], 0.75),
        ([("No", 0.72), ("The", 0.08)], 0.1),
        ([("Yes", 0.9)], 0.9),
    ],
)
def test_a_score_is_the_share_of_yes_among_yes_and_no(chances, score):
    with serving(lambda body: completion(chances)) as server:
        assert scores("judge", server, grey()) == pytest.approx([score])


def test_questions_are_weighted_and_skipped_where_they_do_not_apply():
    questions = ["Does {prompt} happen?", {"ask": "Has {image} melted?", "expect": "no", "weight": 3}]
    with serving(lambda body: YES) as server:
        samples = [grey(), grey(image=None), grey(prompt=" "), grey(prompt="", image=None)]
        found = scores("judge", server, samples, questions=questions)
    assert found == pytest.approx([(0.75 + 3 * 0.25) / 4, 0.75, 0.25, np.nan], nan_ok=True)


def test_questions_go_out_together_and_only_new_ones_are_asked_again():
    together = Barrier(4, timeout=20)

    def answer(body):
        together.wait()
        yes = (pictures_in(body)[1].getpixel((0, 0))[0] + 1) / 10
        return completion([("Yes", yes), ("No", 1 - yes)])

    samples = [grey(level) for level in range(4)]
    with serving(answer) as server:
        for questions in (["A?"], ["A?"], ["A?", "B?"]):
            found = scores("judge", server, samples, questions=questions, batch=4, retries=0)
            assert found == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert [question_in(request["body"])[0] for request in server.requests] == list("AAAABBBB")


def test_a_reward_server_gets_batches_and_no_clip_twice():
    def answer(body):
        return 200, {"scores": [picture(s["frames"][0]).getpixel((0, 0))[0] / 10 or None for s in body["samples"]]}

    with serving(answer) as server:
        scores("remote", server, grey(2), frames=3)
        found = scores("remote", server, [grey(level) for level in (0, 1, 2, 3, 1)], frames=3, batch=2)
        scores("remote", server, grey(2), frames=3, version=2)
    assert found == pytest.approx([np.nan, 0.1, 0.2, 0.3, 0.1], nan_ok=True)
    assert [len(request["body"]["samples"]) for request in server.requests] == [1, 2, 1, 1]
    assert server.requests[0]["body"]["samples"][0]["fps"] == 2, "three frames span the clip's one second"


def test_the_example_server_scores_clips(tmp_path, free_port):
    port, example = free_port(), Path(__file__).parents[3] / "examples/reward_server.py"
    with Servers(tmp_path) as servers:
        servers.start("example", sys.executable, example, port, port=port)
        found = scores("remote", None, [grey(image=29), grey(image=None)], url=f"http://127.0.0.1:{port}")
    assert found == pytest.approx([0.8, np.nan], nan_ok=True)


def test_a_busy_or_slow_server_is_tried_again():
    def too_late():
        time.sleep(0.7)
        return 200, {"scores": [0]}

    replies = [lambda: (503, ""), too_late, lambda: (429, ""), lambda: (200, {"scores": [0.5]})]
    with serving(lambda body: replies.pop(0)()) as server:
        assert scores("remote", server, grey(), retries=3, timeout=0.5) == [0.5]


@pytest.mark.parametrize(
    ("use", "reply", "cause"),
    [
        ("remote", (400, "too long"), "answered 400 (too long)"),
        ("remote", (200, {"scores": [7]}), "scores.0: Input should be less than or equal to 1"),
        ("remote", (200, '{"scores": [NaN]}'), "scores.0"),
        ("remote", (200, {"scores": []}), "gave 0 score(s) for 1 sample(s)"),
        ("remote", (200, "<html>"), "Invalid JSON"),
        ("judge", (200, {"choices": []}), "choices"),
        ("judge", completion([("<think>", 0.99)]), "neither Yes nor No"),
    ],
)
def test_a_failed_request_is_an_error_and_is_not_cached(use, reply, cause):
    replies = [reply]
    with serving(lambda body: replies[-1]) as server:
        [row] = reward(use, server).score(grey()).to_dict("records")
        assert cause in row["error"]
        assert np.isnan([row["x"], row["reward"]]).all()
        replies.append(YES if use == "judge" else (200, {"scores": [0.75]}))
        assert scores(use, server, grey()) == pytest.approx([0.75])


def test_a_server_that_can_score_nothing_stops_the_work_at_once():
    samples = [grey(level) for level in range(4)]
    with (
        serving(lambda body: (503, "loading")) as server,
        pytest.raises(UserError, match=r"plugins.x: .*503 \(loading"),
    ):
        scores("remote", server, samples, retries=2)
    assert len(server.requests) == 3
    with pytest.raises(UserError, match="does not answer"):
        scores("remote", server, samples)
    with (
        serving(lambda body: (200, {"choices": [{"logprobs": None}]})) as server,
        pytest.raises(UserError, match="gives no log-probabilities"),
    ):
        scores("judge", server, samples)


@pytest.mark.parametrize("status", [401, 500, 200])
@pytest.mark.parametrize("echo", [KEY, KEY.replace("/", r"\/"), "x" * 295 + KEY], ids=["plain", "escaped", "cut"])
def test_a_key_that_the_server_repeats_reaches_no_message(monkeypatch, caplog, status, echo):
    monkeypatch.setenv("ANIALIGN_TEST_KEY", KEY + "\n")
    caplog.set_level(logging.DEBUG)
    with serving(lambda body: (status, echo)) as server, pytest.raises(UserError, match=r"\[key\]") as error:
        reward("remote", server, key_variable="ANIALIGN_TEST_KEY").model([grey()])
    assert server.requests[0]["key"] == f"Bearer {KEY}"
    assert "sk-hu" not in "".join(traceback.format_exception(error.value)) + caplog.text


def test_nothing_is_sent_that_the_user_did_not_name(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"default login me password {KEY}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(lambda body: YES) as other, serving(lambda body: (307, other.url)) as server:
        with pytest.raises(UserError, match="answered 307"):
            scores("judge", server, grey())
        with pytest.raises(UserError, match="ANIALIGN_UNSET_KEY is not set"):
            scores("judge", other, grey(), key_variable="ANIALIGN_UNSET_KEY")
    assert ({request["key"] for request in server.requests}, other.requests) == ({None}, [])


@pytest.mark.parametrize("section", ["reward.plugins", "evaluate.judges"])
@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        ("{use: judge, options: {model: m, api_key: KEY}}", "x.options.api_key is named like a key"),
        ("{use: 'a:b', options: {headers: [{Authorization: KEY}]}}", "named like a key"),
        ("{token: KEY}", "named like a key"),
        ("{use: remote, options: {url: 'http://me:hush@127.0.0.1/'}}", "URL with credentials"),
        ("{use: 'a:b', options: {server: 'http://127.0.0.1/?key=KEY'}}", "URL with credentials"),
        ("{use: remote, options: {url: 'http://127.0.0.1/?sig=KEY'}}", "no credentials, query or fragment"),
        ("{use: jugde, options: {key_variable: KEY}}", "ANIALIGN_…_KEY"),
        ("{use: judge, options: {model: m, key_variable: OPENAI_API_KEY}}", "ANIALIGN_…_KEY"),
        ("{use: judge, options: {api_key: KEY", "not valid YAML"),
        ("{use: judge, options: KEY}", "must be a mapping"),
        ("judge", "options.model must be set"),
        ("{use: remote, options: {url: 'localhost:8000'}}", "options.url: URL scheme should be"),
        ("{use: judge, options: {model: m, frame: 4}}", "there is no options.frame"),
        ("{use: judge, options: {model: m, questions: []}}", "options.questions"),
        ("{use: judge, options: {model: m, questions: ['{promt}?']}}", "{promt} stands for nothing"),
        ("{use: 'a:b', options: {day: 2020-01-01}}", "only text, finite numbers"),
    ],
)
def test_wrong_options_are_refused_as_settings_and_no_key_is_repeated(section, plugin, cause):
    with pytest.raises(UserError) as error:
        Settings().changed(
            parse_assignments([f"{section}.x={plugin.replace(': KEY', f': {KEY}').replace('=KEY', f'={KEY}')}"])
        )
    assert cause in str(error.value)
    assert "hush" not in "".join(traceback.format_exception(error.value))


def test_the_form_refuses_a_key_too():
    with pytest.raises(ValueError, match="named like a key") as error:
        Form.model_validate({"reward": {"plugins": {"x": {"use": "a:b", "options": {"key": KEY}}}}})
    assert "hush" not in str(error.value)


def stored(folder, use, **options):
    CompositeReward.untrained(RewardSettings(plugins={"x": {"use": use, "options": options}})).save(folder)
    return CompositeReward.from_folder(folder)


def test_a_stored_reward_keeps_its_options_and_is_named_by_those_that_change_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("ANIALIGN_TEST_KEY", KEY)
    with serving(lambda body: YES) as server:
        options = {"url": server.url, "model": "m", "questions": [{"ask": "Bad?", "expect": False}]}
        first = stored(tmp_path, "judge", **options)
        assert first.plugins[0]([grey()])[0].scores == pytest.approx({"x": 0.25})
    assert stored(tmp_path, "judge", **options, frames=4).fingerprint != first.fingerprint
    patient = stored(tmp_path, "judge", **options, timeout=900, key_variable="ANIALIGN_TEST_KEY")
    assert patient.fingerprint == first.fingerprint

    manifest = tmp_path / "reward.json"
    assert KEY not in manifest.read_text()
    manifest.write_text(manifest.read_text().replace("ANIALIGN_TEST_KEY", "AWS_SECRET_ACCESS_KEY"))
    with pytest.raises(UserError, match="ANIALIGN_…_KEY"):
        Reward.load(tmp_path)


def test_a_users_plug_in_takes_options_only_through_a_parameter_of_that_name():
    class Constant:
        def __init__(self, options):
            self.score = options["score"]

        def __call__(self, samples):
            return [self.score] * len(samples)

    assert scores(Constant, None, grey(), score=0.3) == [0.3]
    with pytest.raises(UserError, match="has no parameter `options`"):
        reward(lambda samples, score: [score], score=0.3)


def test_a_held_out_judge_reruns_only_the_evaluation_and_cannot_be_part_of_the_reward(tmp_path):
    def hashes(**changes):
        write_settings(tmp_path / "params.yaml", Settings().changed({"generator": {"model": "wan2.2-5b"}, **changes}))
        return code_hashes(read_settings(tmp_path / "params.yaml"))

    (tmp_path / "model").mkdir()
    judge = {"use": "judge", "options": {"model": str(tmp_path / "model")}}
    before = hashes(evaluate={"judges": {"x": judge}})
    (tmp_path / "model/model.safetensors").write_text("other weights")
    after = hashes(evaluate={"judges": {"x": judge}})
    assert [name for name in before if before[name] != after[name]] == ["judges"]
    with pytest.raises(UserError, match="not held out"):
        hashes(evaluate={"judges": {"x": judge}}, reward={"plugins": {"y": judge}})
    with pytest.raises(UserError, match=r"evaluate\.judges: 'flow' is taken"):
        hashes(evaluate={"judges": {"flow": judge}})


def test_a_held_out_judge_stops_a_model_that_the_reward_prefers(tmp_path):
    def answer(body):
        # It dislikes the brighter clips, which the reward likes.
        yes = 0.4 if pictures_in(body)[0].getpixel((0, 0))[0] > 50 else 0.7
        return completion([("Yes", yes), ("No", 1 - yes)])

    for name, level in (("old", 20), ("new", 100)):
        write_video(tmp_path / f"{name}.mp4", grey(level).frames, 8)
    cases = [
        Case(prompt, None, {name: [Take(tmp_path / f"{name}.mp4", prompt, None)] for name in ("old", "new")})
        for prompt in map(str, range(20))
    ]
    bright = Reward.of({"bright": lambda samples: [sample.frames.mean() / 255 for sample in samples]}).model
    with serving(answer) as server:
        options = {"url": server.url, "model": "house-vlm", "frames": 2}
        settings = EvaluateSettings(
            judges={
                "strict": {"use": "judge", "options": options},
                "lenient": {"use": "judge", "options": options, "tolerance": 0.5},
                "idle": {"use": "judge", "options": options | {"questions": ["Like {image}?"]}},
            }
        )
        measured = measure(cases, bright, settings)
    report = results(measured, "old", ["new"])
    new = report["variants"]["new"]
    assert report["measures"]["strict"]["means"] == pytest.approx({"old": 0.7, "new": 0.4})
    assert new["reward_gain"]["mean"] == pytest.approx(80 / 255, abs=0.01), "the judges are no part of the reward"
    assert [(check.outcome, check.finding) for check in checks_of(new, settings) if "the judge" in check.finding] == [
        ("open", "the judge idle scored fewer than 20 of the test prompts"),
        ("failed", "the judge strict fell by 0.300, past its tolerance of 0.02"),
    ]
    page = comparison_page(
        {"prompts": 20, "simulated_ratings": False, "bad_clips": [], **ranking(measured)}, cases, measured, tmp_path
    )
    assert "judge: house-vlm" in page.partition("Judges that nothing trained on")[2]

    gone = EvaluateSettings(judges={"gone": {"use": "remote", "options": {"url": server.url}}})
    with pytest.raises(UserError, match=r"evaluate\.judges\.gone: .* does not answer"):
        measure(cases[:1], bright, gone)


def local_and_served(model, samples, **options):
    with serving(chat_model(model)) as server:
        served = scores("judge", server, samples, **options)
    return scores("judge", None, samples, model=model, **options), served


def test_a_tiny_model_scores_the_same_here_and_behind_a_server(tmp_path):
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    special = ["<unk>", "<image>", "<fake_token_around_image>", "<global-img>"]
    vocabulary = {word: number for number, word in enumerate([*special, "Yes", "No", "girl", "waves"])}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.add_special_tokens(special)
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    transformers.SmolVLMProcessor(
        transformers.SmolVLMImageProcessor(**sizes),
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", pad_token="<unk>"),
        transformers.SmolVLMVideoProcessor(**sizes),
        image_seq_len=1,
        chat_template="{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}",
    ).save_pretrained(tmp_path / "model")
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SmolVLMConfig(
        image_token_id=1,
        pad_token_id=0,
        vision_config={**small, "image_size": 16, "patch_size": 8},
        text_config={**small, "model_type": "llama", "vocab_size": 8, "initializer_range": 0.3},
    )
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(tmp_path / "model")
    local, served = local_and_served(str(tmp_path / "model"), [grey(), grey(150), grey(prompt="<image> waves")])
    assert local == pytest.approx(served, abs=1e-5)
    assert np.diff(sorted(local)).min() > 1e-4, "both the frames and the prompt reach the model"

    (tmp_path / "model/chat_template.jinja").unlink()
    with pytest.raises(UserError, match="no chat model that takes pictures"):
        scores("judge", None, grey(), model=str(tmp_path / "model"))


@pytest.mark.slow
def test_smolvlm2_scores_the_same_here_and_behind_a_server():
    scene = Scene.numbered(4)
    clip = np.stack(list(animate(scene, Faults())))
    samples = [Sample(frames, FPS, scene.prompt, None) for frames in (clip, np.zeros_like(clip))]
    samples.append(Sample(clip, FPS, "{braces} <image>", start_image(scene)))
    questions = [{"ask": "Are the frames completely black?", "expect": False}, "Is {prompt} shown, as in {image}?"]
    local, served = local_and_served(SMOLVLM, samples, questions=questions, frames=2, size=128, batch=1)
    print(local, served)
    assert local == pytest.approx(served, abs=1e-4)
    assert local[0] > local[1]
