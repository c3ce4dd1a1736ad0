# The recipe of arXiv 2504.10044, on a LoRA: `anialign run --settings paper`.
reward:
  backbones: large
generator:
  model: cogvideox-5b
  steps: 50
  guidance: 6
  dynamic_guidance: true
generate:
  candidates: 4
  shortcuts: false
  steps:
  guided_share:
  preview:
mine:
  min_gap: 0
  motion_floor: 0
finetune:
  beta: 5000
  # The paper trains all weights, so these two are usual values for a LoRA.
  learning_rate: 1.0e-5
  steps: 1000
  least_noise: 0
  validations: 0
objectives:
  dpo: true
  sft: true
