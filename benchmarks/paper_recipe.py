"""The paper's recipe on cel-tiny, with stock diffusers and peft: the baseline that `speed.py` measures against.

It has our models, precision, threads and batch sizes. Only the video files and the reward's formulas are ours.
"""

import copy
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from diffusers import CogVideoXImageToVideoPipeline
from peft import LoraConfig, get_peft_model_state_dict
from PIL import Image

from anialign.io.video import Video, read_frames, write_video
from anialign.models.generators.cogvideox import CEL_TINY, PRESETS
from anialign.models.parallel import batched, thread_map
from anialign.models.rewards.anime.features import characters, picture
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.footage import KEY_SIDE, key_indices, read_footage, scaled_to_area
from anialign.models.rewards.anime.features.movement import trace_movement
from anialign.models.rewards.anime.features.steadiness import trace_steadiness
from anialign.models.rewards.anime.model import AnimeReward
from anialign.models.sampling.store import Condition

PRESET, CANDIDATES, PAIRS_PER_STEP = PRESETS["cel-tiny"], 4, 4
_TOKENIZING = Lock()


@dataclass(frozen=True)
class Pair:
    text: torch.Tensor
    image: torch.Tensor
    clips: torch.Tensor
    """The winner's latents and the loser's."""
    weight: float


def score_plainly(reward: AnimeReward, clip: Path, prompt: str, image: Path) -> float:
    """Each dimension decodes the frames that it needs and runs its own backbones. Pixel measures are taken once."""
    extractor, backbones = reward.extractor, reward.backbones
    network, every = extractor.network, backbones.key_frames // backbones.image_text_frames

    def keys() -> list[np.ndarray]:
        video = Video(clip)
        return [
            scaled_to_area(frame, KEY_SIDE) for frame in video.frames(key_indices(len(video), backbones.key_frames))
        ]

    def patches(frames: Sequence[np.ndarray]) -> list:
        return network("patches")(frames, backbones.patch_side)

    def siglip(frames: Sequence[np.ndarray]) -> dict:
        return {"image_text": network("image_text").images(frames[every - 1 :: every], backbones.image_text_grid)}

    def xclip(frames: Sequence[np.ndarray]) -> dict:
        return {"video_text": network("video_text").video(frames)} if backbones.video_text else {}

    footage = read_footage(Video(clip), backbones.flow_side, backbones.key_frames)
    # Smoothness, then motion.
    seen = trace_steadiness(footage) | {"summary": np.stack([frame.summary for frame in patches(footage.keys)])}
    seen |= trace_movement(footage) | xclip(footage.keys) | {"key_time": footage.key_times}
    # Appeal.
    frames = keys()
    seen |= siglip(frames) | {
        name: np.array([getattr(picture, name)(key) for key in frames]) for name in ("sharpness", "grain")
    }
    # Text consistency.
    frames = keys()
    seen |= siglip(frames) | xclip(frames)
    with _TOKENIZING:
        text = {
            space: network(space).text(prompt) for space in ("image_text", "video_text") if getattr(backbones, space)
        }
    # Image consistency.
    frames = keys()
    patches([scaled_to_area(np.array(Image.open(image).convert("RGB")), KEY_SIDE)])
    seen |= {
        "summary": np.stack([frame.summary for frame in patches(frames)]),
        "palette": np.stack(list(map(picture.palette, frames))),
    }
    # Character consistency.
    start = extractor.look_at_image(image)
    if start["labels"].any():
        seen |= characters.follow_characters(start, patches(keys()), [])
    return (
        reward.scores(Observation(seen, text | {"names_camera": np.array(False)}, start, extractor.phrases))["reward"]
        or 0
    )


class Recipe:
    def __init__(self, reward: AnimeReward, folder: Path, seed: int) -> None:
        self.reward, self.folder, self.seed = reward, folder, seed
        self.pipeline = CogVideoXImageToVideoPipeline.from_pretrained(CEL_TINY)
        self.pipeline.set_progress_bar_config(disable=True)
        self.pairs: list[Pair] = []

    def add_prompts(self, prompts: Sequence[Condition]) -> None:
        """Sample and score each prompt's candidates, and encode the best and the worst."""
        with torch.no_grad():
            texts = self.pipeline.encode_prompt(
                [condition.prompt for condition in prompts], do_classifier_free_guidance=False, max_sequence_length=16
            )[0]
            nothing = self.pipeline.encode_prompt("", do_classifier_free_guidance=False, max_sequence_length=16)[0]
        jobs = list(zip(count(len(self.pairs)), prompts, texts, strict=False))
        thread_map(lambda batch: self._sample(batch, nothing), batched(jobs, PRESET.batch // CANDIDATES), "sampling")
        self.pairs += thread_map(lambda job: self._pair(*job), jobs, "scoring")

    def train(self, steps: int, learning_rate: float, beta: float, out: Path) -> None:
        reference, scheduler, rng = self.pipeline.transformer, self.pipeline.scheduler, random.Random(self.seed)
        torch.manual_seed(self.seed)
        policy = copy.deepcopy(reference).requires_grad_(False)
        policy.add_adapter(
            LoraConfig(r=PRESET.tuning.rank, lora_alpha=PRESET.tuning.rank, target_modules=list(PRESET.tuning.targets))
        )
        weights = [weight for weight in policy.parameters() if weight.requires_grad]
        optimiser = torch.optim.AdamW(weights, learning_rate, weight_decay=0)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda n: min((n + 1) / 10, 2 * (1 - n / steps), 1))
        rotary = self.pipeline._prepare_rotary_positional_embeddings(64, 64, 3, torch.device("cpu"))
        epochs = math.ceil(steps * PAIRS_PER_STEP / len(self.pairs))
        order = [pair for _ in range(epochs) for pair in rng.sample(self.pairs, len(self.pairs))]
        for step in range(steps):
            pairs = order[step * PAIRS_PER_STEP :][:PAIRS_PER_STEP]
            clean = torch.cat([pair.clips for pair in pairs])
            text, image = (
                torch.stack([getattr(pair, name) for pair in pairs]).repeat_interleave(2, 0)
                for name in ("text", "image")
            )
            noise, timesteps = (
                torch.randn_like(clean[::2]).repeat_interleave(2, 0),
                torch.randint(1000, (len(pairs),)).repeat_interleave(2),
            )
            start = torch.cat([image, torch.zeros_like(clean[:, 1:])], dim=1)
            inputs = torch.cat([scheduler.add_noise(clean, noise, timesteps), start], dim=2), text, timesteps
            target = scheduler.get_velocity(clean, noise, timesteps)
            with torch.no_grad():
                before = (reference(*inputs, image_rotary_emb=rotary).sample - target).square().flatten(1).mean(1)
            change = (policy(*inputs, image_rotary_emb=rotary).sample - target).square().flatten(1).mean(1) - before
            losses = torch.nn.functional.softplus(beta / 2 * (change[::2] - change[1::2]))
            (torch.tensor([pair.weight for pair in pairs]) * losses).mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
        self.pipeline.save_lora_weights(out, transformer_lora_layers=get_peft_model_state_dict(policy))

    def _sample(self, batch: list[tuple[int, Condition, torch.Tensor]], nothing: torch.Tensor) -> None:
        # A scheduler has state, so each thread needs its own.
        pipeline = CogVideoXImageToVideoPipeline(
            **self.pipeline.components | {"scheduler": copy.deepcopy(self.pipeline.scheduler)}
        )
        pipeline.set_progress_bar_config(disable=True)
        takes = [(number, take, prompt, text) for number, prompt, text in batch for take in range(CANDIDATES)]
        clips = pipeline(
            [Image.open(prompt.image).convert("RGB") for _, _, prompt, _ in takes],
            prompt_embeds=torch.stack([text for *_, text in takes]),
            negative_prompt_embeds=nothing.expand(len(takes), -1, -1),
            num_frames=PRESET.sampler.frames,
            num_inference_steps=PRESET.sampler.steps,
            guidance_scale=PRESET.sampler.guidance,
            generator=[
                torch.Generator().manual_seed(hash((self.seed, number, take)) % 2**32) for number, take, *_ in takes
            ],
            output_type="np",
        ).frames
        for (number, take, *_), frames in zip(takes, clips, strict=True):
            write_video(
                self.folder / f"{number}-{take}.mp4", (255 * frames).round().astype(np.uint8), PRESET.sampler.fps
            )

    @torch.no_grad()
    def _pair(self, number: int, prompt: Condition, text: torch.Tensor) -> Pair:
        def encoded(frames: np.ndarray) -> torch.Tensor:
            vae = self.pipeline.vae
            return vae.config.scaling_factor * vae.encode(
                torch.from_numpy(frames).permute(0, 4, 1, 2, 3) / 127.5 - 1
            ).latent_dist.mean.transpose(1, 2)

        clips = [self.folder / f"{number}-{take}.mp4" for take in range(CANDIDATES)]
        (low, worst), *_, (high, best) = sorted(
            (score_plainly(self.reward, clip, prompt.prompt, prompt.image), clip) for clip in clips
        )
        image = encoded(np.array(Image.open(prompt.image).convert("RGB"))[None, None])[0]
        return Pair(text, image, encoded(np.stack([read_frames(best), read_frames(worst)])), 2**high - 2**low)
