seed: 0
ratings:
  scale:
  - 1.0
  - 5.0
  simulated: true
tables:
  columns: {}
  votes: {}
  media:
split:
  test: 0.2
  validation: 0.1
reward:
  backbones:
  roles:
    patches:
    image_text:
    video_text:
    detector:
    segmenter:
    identity:
  weights:
    smoothness: 1.0
    motion: 1.0
    appeal: 1.0
    text_consistency: 1.0
    image_consistency: 1.0
    character_consistency: 1.0
  spoiled_copies: 160
  probe_clips: 6
  plugins: {}
generator:
  steps:
  guidance:
  dynamic_guidance:
  scheduler:
  shift:
  negative_prompt:
  loras: []
  model: cel-tiny
  low_noise_model:
  pipeline:
  vae:
  text_encoder:
  prompt_suffix:
  width:
  height:
  frames:
  fit: bucket
  fp8: false
  start_adapter:
  family:
generate:
  prompts:
  candidates: 4
  shortcuts: true
  steps:
  guided_share:
  preview:
  renew_choices: false
mine:
  min_gap: 0.02
  motion_floor: 0.9
finetune:
  beta:
  learning_rate:
  steps:
  most_hours:
  strength:
  pairs_per_step:
  rank:
  least_noise:
  checkpoint_every: 25
  max_drift: 2.0
  validations:
  validation_prompts: 16
  algorithm: gapo
objectives:
  gapo: false
  dpo: true
  sft: true
  online: false
evaluate:
  prompts:
  samples: 1
  render:
    steps:
    guidance:
    dynamic_guidance:
    scheduler:
    shift:
    negative_prompt:
    loras: []
  min_motion_ratio: 0.95
  max_drift: 2.0
  network: timm/resnet18.a1_in1k
  vbench: []
  videoscore:
    model:
    instruction:
    frames:
  truth: anialign.demo.truth:true_quality
  judges: {}
compute:
  offload: false
  compile: false
  cpu: false
  processes:
  parallelism: ddp
  launcher: []
  workers: 1
  remote:
