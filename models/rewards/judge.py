"""The plug-in `judge`: asks a video-language model yes-or-no questions, and reads the odds of its first token."""

import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel, Field

from anialign.config.plugin_options import PLACEHOLDER, JudgeOptions, Question
from anialign.errors import PluginError, RewardUnavailable
from anialign.io.cache import Arrays, cached
from anialign.io.files import digest
from anialign.models.devices import Device
from anialign.models.rewards.base import Sample
from anialign.models.rewards.client import Client
from anialign.models.rewards.pictures import base64_png, spaced_frames

Content = list[dict[str, Any]]
"""The parts of a user's message, in OpenAI's chat format."""
# The most that OpenAI's API gives, and vLLM by default.
TOP_TOKENS = 20
# Chat models take <image>, <|im_end|> or [IMG] for a picture or the end of a turn, even inside a prompt.
SPECIAL_TOKEN = re.compile(r"<(?=[^\s<>]+>)|\[(?=/?[A-Z_]+\])")


class ChatModel(Protocol):
    identity: list[str]
    """Names the model in the cache."""

    def first_tokens(self, content: Content, count: int) -> list[tuple[str, float]]:
        """Return the likeliest first tokens of the answer, each with its log-probability."""


class Judge:
    def __init__(self, options: Mapping[str, Any], device: Device = None) -> None:
        self.options = JudgeOptions.model_validate(options)
        self.model: ChatModel
        if self.options.url:
            self.model = ServedModel(self.options)
        else:
            from anialign.models.rewards.local_model import LocalModel

            self.model = LocalModel(self.options.model, device)

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        """Return the weighted mean, over the questions that apply, of the probability of the expected answer."""
        # The chat API takes one question in a request. A server batches those that are open at once.
        pool = ThreadPoolExecutor(self.options.batch if self.options.url else 1)
        try:
            asked = [
                [(question, pool.submit(self._yes, content)) for question, content in self._messages(sample)]
                for sample in samples
            ]
            return [_score([(question, yes.result()) for question, yes in answers]) for answers in asked]
        finally:
            pool.shutdown(cancel_futures=True)

    def _messages(self, sample: Sample) -> list[tuple[Question, Content]]:
        """Return the questions that apply. Each comes after the pictures, so a server can reuse its work on those."""
        has_image = sample.image is not None
        words = {"prompt": sample.prompt.strip(), "image": "the start image" if has_image else ""}
        questions = [q for q in self.options.questions if all(words[name] for name in PLACEHOLDER.findall(q.ask))]
        if not questions:
            return []
        shown = [] if sample.image is None else [_text("The start image:"), self._picture(sample.image)]
        shown.append(_text("The frames of a clip, in order:"))
        shown += map(self._picture, spaced_frames(sample.frames, self.options.frames))
        # One pass, so that braces in the prompt are left alone.
        texts = [PLACEHOLDER.sub(lambda match: words[match[1]], question.ask) for question in questions]
        return [(q, [*shown, _text(f"{text} Answer Yes or No.")]) for q, text in zip(questions, texts, strict=True)]

    def _picture(self, pixels: np.ndarray) -> dict[str, Any]:
        url = f"data:image/png;base64,{base64_png(pixels, self.options.size)}"
        return {"type": "image_url", "image_url": {"url": url}}

    def _yes(self, content: Content) -> float:
        def ask() -> Arrays:
            return {"odds": np.array(yes_and_no(self.model.first_tokens(content, TOP_TOKENS)))}

        yes, no = cached("judge", digest(self.model.identity, self.options.version, content), ask)["odds"]
        return float(yes / (yes + no))


def yes_and_no(tokens: Sequence[tuple[str, float]]) -> tuple[float, float]:
    """Return the probabilities of yes and of no, each summed over its spellings.

    An answer that is not among the tokens gets the most that it could have: no more than any of them, or than is left.
    """
    # Some servers give the tokenizer's own marks for a space.
    listed = [(token.strip(" \n▁Ġ").lower(), math.exp(min(logprob, 0))) for token, logprob in tokens]
    yes, no = (sum(chance for token, chance in listed if token == word) for word in ("yes", "no"))
    if not yes + no > 0:
        raise PluginError(
            f"neither Yes nor No is among the model's {len(tokens)} likeliest first tokens. "
            "Ask yes-or-no questions, of a model that answers without thinking aloud"
        )
    chances = [chance for _, chance in listed]
    unlisted = max(0, min(*chances, 1 - sum(chances)))
    return yes or unlisted, no or unlisted


def _score(answers: Sequence[tuple[Question, float]]) -> float | None:
    if not answers:
        return None
    expected = sum(question.weight * (yes if question.expect else 1 - yes) for question, yes in answers)
    return expected / sum(question.weight for question, _ in answers)


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": SPECIAL_TOKEN.sub(r"\g<0> ", text)}


class _Token(BaseModel):
    token: str
    logprob: float


class _Position(BaseModel):
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Choice(BaseModel):
    logprobs: _Logprobs | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class ServedModel:
    """A model behind an OpenAI-compatible server."""

    def __init__(self, options: JudgeOptions) -> None:
        self.name, self.client = options.model, Client(options, "/chat/completions")
        self.identity = [self.client.url, self.name]

    def first_tokens(self, content: Content, count: int) -> list[tuple[str, float]]:
        request = {
            "model": self.name,
            "messages": [{"role": "user", "content": content}],
            "max_completion_tokens": 1,
            # Some servers give log-probabilities after the temperature, where 0 would leave only one token.
            "temperature": 1,
            "logprobs": True,
            "top_logprobs": count,
        }
        logprobs = self.client.post(request, _Completion).choices[0].logprobs
        if not (logprobs and logprobs.content and (tokens := logprobs.content[0].top_logprobs)):
            raise RewardUnavailable(
                f"{self.client.url} gives no log-probabilities. Use a server that supports top_logprobs"
            )
        return [(token.token, token.logprob) for token in tokens]
