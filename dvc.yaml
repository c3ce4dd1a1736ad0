# The pipeline, written down once. `dvc repro` and the Prefect flows both read it.
# `meta.pool` names the Prefect work pool that a stage belongs on.
stages:
  # Hashes each stage's source, the plug-ins, and the weights and judges that the settings name, which DVC cannot watch.
  code:
    cmd: anialign stage code
    always_changed: true
    outs:
      - code.yaml: {cache: false}
    # `format` tells `anialign upgrade` which release's graph this is.
    meta: {pool: cpu, format: 2}

  validate:
    cmd: anialign stage validate
    deps: [data]
    params: [ratings, tables, split, code.yaml: [validate]]
    outs: [artifacts/dataset, reports/validation.html, reports/clip_ratings.csv]
    metrics:
      - reports/validation.json: {cache: false}
    meta: {pool: cpu}

  features:
    cmd: anialign stage features
    deps: [artifacts/dataset/clips.json, artifacts/dataset/characters.json]
    params: [reward.backbones, reward.roles, reward.spoiled_copies, code.yaml: [features, extraction, backbones, backbone_weights]]
    outs: [artifacts/features]
    meta: {pool: gpu}

  train_reward:
    foreach: [smoothness, motion, appeal, text_consistency, image_consistency, character_consistency]
    do:
      cmd: anialign stage train_reward ${item}
      deps:
        - artifacts/dataset/clips.json
        - artifacts/dataset/${item}
        - artifacts/features/${item}.safetensors
      params: [code.yaml: [train_reward]]
      outs:
        - artifacts/heads/${item}
      meta: {pool: cpu}

  reward:
    cmd: anialign stage reward
    deps:
      - artifacts/dataset/clips.json
      - artifacts/dataset/characters.json
      - artifacts/dataset/origin.json
      - artifacts/dataset/overall
      - artifacts/features/backbones.json
      - artifacts/features/taste.safetensors
      - artifacts/heads
    params: [reward.weights, reward.probe_clips, reward.plugins, code.yaml: [reward, reward_plugins]]
    outs: [artifacts/reward, artifacts/unseen_scores.safetensors]
    metrics:
      - reports/reward.json: {cache: false}
    meta: {pool: gpu}

  calibrate:
    cmd: anialign stage calibrate
    deps: [artifacts/dataset/prompts/train.json, artifacts/reward]
    params: [seed, generator, generate, code.yaml: [calibrate, family, sampling, generator_weights]]
    outs: [artifacts/shortcuts]
    meta: {pool: gpu}

  generate:
    cmd: anialign stage generate
    deps: [artifacts/dataset/prompts/train.json, artifacts/dataset/prompts/validation.json, artifacts/shortcuts]
    params:
      - seed
      - generator
      - generate
      - finetune.validation_prompts
      - code.yaml: [generate, candidates, family, sampling, generator_weights]
    outs: [artifacts/candidates]
    meta: {pool: gpu}

  score:
    cmd: anialign stage score
    deps: [artifacts/candidates, artifacts/reward]
    params: [code.yaml: [score]]
    outs: [artifacts/scores.json]
    meta: {pool: gpu}

  mine:
    cmd: anialign stage mine
    deps: [artifacts/scores.json, artifacts/dataset/picks.json]
    params: [mine, code.yaml: [mine]]
    outs: [artifacts/pairs.json]
    metrics:
      - reports/mining.json: {cache: false}
    meta: {pool: cpu}

  finetune:
    foreach: [gapo, dpo, sft, online, plugin]
    do:
      cmd: anialign stage finetune ${item}
      deps: [artifacts/candidates, artifacts/pairs.json, artifacts/reward, artifacts/shortcuts]
      params:
        - seed
        - generator
        - generate.candidates
        - mine.motion_floor
        - finetune
        - objectives
        - code.yaml: [finetune, family, "training_${item}"]
      outs:
        - artifacts/adapters/${item}
      meta: {pool: gpu}

  champion:
    cmd: anialign stage champion
    # The registry can be no dependency, so this runs whenever there is something new to evaluate.
    deps: [artifacts/adapters, artifacts/reward, artifacts/dataset/prompts/test.json, artifacts/dataset/study.json]
    params: [evaluate, finetune.algorithm, code.yaml: [champion]]
    outs:
      # Or DVC would restore the champion of an earlier day.
      - artifacts/champion: {persist: true}
    meta: {pool: cpu}

  evaluate:
    cmd: anialign stage evaluate
    deps:
      - artifacts/dataset/prompts/test.json
      - artifacts/dataset/study.json
      - artifacts/adapters
      - artifacts/candidates
      - artifacts/champion
      - artifacts/pairs.json
      - artifacts/reward
      - reports/mining.json
      - reports/reward.json
    params:
      - seed
      - generator
      - finetune.algorithm
      - evaluate
      - code.yaml: [evaluate, family, sampling, generator_weights, render_weights, truth, judges]
    outs: [reports/report.html, artifacts/test_clips.json, artifacts/test_samples]
    metrics:
      - reports/evaluation.json: {cache: false}
    meta: {pool: gpu}

  register:
    cmd: anialign stage register
    deps:
      - artifacts/adapters
      - artifacts/reward
      - artifacts/unseen_scores.safetensors
      - reports/evaluation.json
      - reports/report.html
      - reports/reward.json
    params: [finetune.algorithm, code.yaml: [register]]
    outs:
      # Never cached: the stage's real output is in the registry, which DVC cannot restore.
      - reports/registry.json: {cache: false}
    meta: {pool: cpu}
