"""What each measure and each of the gate's checks means, for a reader who is no engineer."""

from anialign.models.evaluation.metrics.catalogue import BUILT_IN, JUDGES, REWARD, TRUTH, VBENCH, VIDEOSCORE

MEANINGS = {
    "reward": "The weighted mean of the scores below it.",
    "smoothness": "No flicker, jitter or boiling lines.",
    "motion": "The figures act. A camera move or a warp does not count.",
    "appeal": "Clean, sharp, good-looking frames.",
    "text_consistency": "The clip shows what the prompt asks for.",
    "image_consistency": "Content and colours stay those of the start image.",
    "character_consistency": "The characters stay on model.",
    "taste": "What your overall marks taught, beyond the six dimensions.",
    "arrival": "The clip ends on its last key frame.",
    "subject_with_last_image": "At the end, the subject looks as it does in the last key frame.",
    "subject_with_image": "The subject looks as it does in the start image.",
    "background_with_image": "The setting looks as it does in the start image.",
    "subject_over_time": "The subject stays alike from frame to frame.",
    "background_over_time": "The setting stays alike from frame to frame.",
    "interpolation": "Each frame lies between its two neighbours.",
    "steadiness": "Pixels change little from one frame to the next.",
    "acting": "How much the figures move. Camera moves, slides and warps do not count.",
    "rigidity": "The background does not ripple or melt.",
    "dynamic_degree": "The share of clips with any large movement. A ripple counts too, so more is not always better.",
    "flow": "How far the picture moves in a second, whatever the cause. More is neither better nor worse.",
    "diversity": "How much two takes of one prompt differ.",
    "variety": "How surely two good takes of one prompt move in different ways.",
    "truth": "The quality that a made-up world knows each clip to have.",
}
GROUPS = {
    REWARD: "The reward's own scores, from 0 to 1.",
    BUILT_IN: "They follow VBench-I2V's definitions on the stand-ins named, and are not VBench scores.",
    VBENCH: "A public benchmark for image-to-video models. Nothing here was trained on it.",
    VIDEOSCORE: "A public model of people's ratings of video. Nothing here was trained on it.",
    JUDGES: "They scored only these clips: no candidate, and no checkpoint.",
    TRUTH: "It is reported, and decides nothing.",
}
QUESTIONS = {
    "adapter": "Is there anything to judge?",
    "gain": "Did the reward rise?",
    "motion": "Do the figures still act as much?",
    "moving clips": "Do as many clips move?",
    "variety": "Do takes of one prompt still differ?",
    "confirmation": "Does anything but the reward agree?",
    "drift": "Is it still close to the base model, whose drift is 1?",
    "study": "Did it hold its own in the blind study?",
    "champion": "Is it as good as the present champion?",
    "ratings": "Do ratings stand behind the reward?",
}
