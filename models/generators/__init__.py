"""Video generators: what all families share, and a folder for each family."""

FAMILIES = {
    "cogvideox": "anialign.models.generators.cogvideox:CogVideoXFamily",
    "wan": "anialign.models.generators.wan:WanFamily",
}
