"""GroundingDINO and BLIP are tiny random models of the real classes. SAM 2 has its real weights."""

import numpy as np
import pytest
import torch
import transformers as hf

from anialign.config.settings import RewardSettings
from anialign.demo.drawing import character, start_image
from anialign.demo.scene import Pose, Scene
from anialign.errors import UserError
from anialign.models.rewards.anime.backbones.character_networks import IdentityNetwork, Segmenter
from anialign.models.rewards.anime.backbones.presets import PRESETS
from anialign.models.rewards.anime.features.character_detection import labels_from
from anialign.models.rewards.anime.model import AnimeReward

CPU = torch.device("cpu")
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture
def blip(tmp_path):
    vision = {**SMALL, "image_size": 32, "patch_size": 8, "initializer_range": 0.1}
    model = hf.BlipForConditionalGeneration(hf.BlipConfig(text_config=SMALL, vision_config=vision)).eval()
    model.save_pretrained(tmp_path / "blip")
    hf.BlipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "blip")
    return model, str(tmp_path / "blip")


@pytest.fixture
def grounding_dino(tmp_path):
    torch.manual_seed(0)
    backbone = hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    config = hf.GroundingDinoConfig(backbone_config=backbone, text_config=SMALL, num_queries=8, **sizes)
    hf.GroundingDinoForObjectDetection(config).save_pretrained(tmp_path / "detector")
    # The model finds its phrases by BERT's own numbers for these tokens.
    vocabulary = [f"unused{number}" for number in range(1100)]
    for number, token in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}.items():
        vocabulary[number] = token
    tokenizer = hf.BertTokenizer(vocab={token: number for number, token in enumerate(vocabulary)})
    images = hf.GroundingDinoImageProcessor(size={"shortest_edge": 256, "longest_edge": 256})
    hf.GroundingDinoProcessor(images, tokenizer).save_pretrained(tmp_path / "detector")
    return str(tmp_path / "detector")


@pytest.mark.slow
def test_the_papers_parts_fill_their_roles_from_folders(blip, grounding_dino, drawn):
    roles = {"detector": grounding_dino, "identity": blip[1]}
    model = AnimeReward.untrained(RewardSettings(backbones="large", roles=roles))
    judgement = model.judge(*drawn())
    assert judgement.observation.clip["character_identity"].shape == (8, judgement.observation.image["labels"].max())
    assert all(0 <= score <= 1 for score in judgement.scores.values())


def test_the_identity_network_is_the_checkpoints_own_vision_tower(blip):
    network, image = IdentityNetwork(blip[1], CPU), start_image(Scene.numbered(4))
    expected = blip[0].vision_model(network.processor(images=image, return_tensors="pt").pixel_values).pooler_output
    assert network([image]) == pytest.approx(torch.nn.functional.normalize(expected).detach().numpy(), abs=1e-5)


def test_a_model_of_the_wrong_kind_is_refused_and_not_filled_with_noise(blip):
    with pytest.raises(UserError, match="Sam2Model"):
        Segmenter(blip[1], CPU)


def test_the_segmenter_outlines_the_character_in_its_box():
    scene = Scene.numbered(4)
    truth = character(scene, Pose()).pixels()[..., 3] > 127
    rows, columns = np.nonzero(truth)
    box = np.array([[columns.min(), rows.min(), columns.max(), rows.max()]], float)
    [mask] = Segmenter(PRESETS["large"].segmenter, CPU)(start_image(scene), box)
    assert (mask & truth).sum() / (mask | truth).sum() > 0.7
    assert labels_from(mask[None], (8, 8))[3, scene.x // 8] == 1
