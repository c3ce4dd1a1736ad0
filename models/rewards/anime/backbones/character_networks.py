"""Characters can have three optional networks, as in the paper: a detector, a segmenter and an identity embedding."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from torch.nn.functional import normalize

from anialign.models.hub import load_weights, model_folder
from anialign.models.rewards.anime.features.character_detection import MOST_CHARACTERS


class Detector:
    QUERY = "a character. a person. an animal."
    THRESHOLD = 0.35

    def __init__(self, reference: str, device: torch.device) -> None:
        self.device = device
        self.model = load_weights(transformers.GroundingDinoForObjectDetection, reference).to(self.device)
        self.processor = transformers.AutoProcessor.from_pretrained(model_folder(reference))

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return the left, top, right and bottom of each character, the surest first."""
        from torchvision.ops import nms

        inputs = self.processor(images=image, text=self.QUERY, return_tensors="pt").to(self.device)
        found = self.processor.post_process_grounded_object_detection(
            self.model(**inputs), inputs.input_ids, self.THRESHOLD, target_sizes=[image.shape[:2]]
        )[0]
        # One character may answer to several of the query's words.
        return found["boxes"][nms(found["boxes"], found["scores"], 0.5)[:MOST_CHARACTERS]].cpu().numpy()


class Segmenter:
    def __init__(self, reference: str, device: torch.device) -> None:
        self.device = device
        self.model = load_weights(transformers.Sam2Model, reference).to(self.device)
        self.processor = transformers.Sam2Processor.from_pretrained(model_folder(reference))

    @torch.inference_mode()
    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the image's size for each box."""
        inputs = self.processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt").to(self.device)
        masks = self.model(**inputs, multimask_output=False).pred_masks.cpu()
        return self.processor.post_process_masks(masks, inputs["original_sizes"])[0][:, 0].numpy()


class IdentityNetwork:
    def __init__(self, reference: str, device: torch.device) -> None:
        self.device = device
        # A whole BLIP checkpoint keeps its vision tower under this prefix.
        self.model = load_weights(transformers.BlipVisionModel, reference, key_mapping={r"^vision_model\.": ""}).to(
            self.device
        )
        self.processor = transformers.AutoImageProcessor.from_pretrained(model_folder(reference))

    @torch.inference_mode()
    def __call__(self, cutouts: Sequence[np.ndarray]) -> np.ndarray:
        pixels = self.processor(images=list(cutouts), input_data_format="channels_last", return_tensors="pt")
        return normalize(self.model(pixels.pixel_values.to(self.device)).pooler_output.float()).cpu().numpy()


ROLES: dict[str, type] = {"detector": Detector, "segmenter": Segmenter, "identity": IdentityNetwork}
