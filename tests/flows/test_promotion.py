import shutil

from mlflow import MlflowClient

from anialign.demo.dataset import write_demo_data


def test_the_pipeline_earns_a_promotion_on_a_small_budget(copied, shell, load):
    """The reward is the finished workspace's. True quality, which nothing trains on, has to agree."""
    for made in ("data", "artifacts/dataset"):
        shutil.rmtree(copied / made)
    write_demo_data(copied / "data", {"train": 6, "test": 4}, {"train": 20, "validation": 2, "test": 20})
    usual = "generator.steps=null", "finetune={steps: 20, beta: null, validations: 0}", "mine.min_gap=0.02"
    settings = (*usual, "objectives={dpo: false, sft: false}", "evaluate.truth=anialign.demo.truth:true_quality")
    printed = shell(
        "anialign", "run", *(word for setting in settings for word in ("--set", setting)), cwd=copied
    ).stdout

    assert "GAPO is promoted" in printed
    gapo = load(copied / "reports/evaluation.json")["variants"]["gapo"]
    assert (gapo["reward_gain"]["low"] > 0, gapo["truth_gain"]["low"] > 0) == (True, True)
    champion = MlflowClient(f"sqlite:///{copied}/mlflow.db").get_model_version_by_alias("anime-generator", "champion")
    assert (champion.tags["gate"], "by_hand" in champion.tags) == ("passed", False)
