"""A team's set-up, for real. Needs PostgreSQL's programs and SeaweedFS's `weed` on PATH; Slurm's for the last test."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from mlflow import MlflowClient
from servers import Servers, kill_tree, stages_running_in, wait_for

from anialign.config.params import read_settings, write_settings

pytestmark = pytest.mark.slow


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not on PATH: {', '.join(missing)}")


@pytest.fixture
def servers():
    # PostgreSQL refuses to run as root, and its user could not reach pytest's own folder.
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as started:
        Path(folder).chmod(0o777)
        yield started
        for log in Path(folder).glob("*.log"):
            print(f"== {log.name}", *log.read_text(errors="replace").splitlines()[-25:], sep="\n")


@pytest.fixture
def team(servers, free_port):
    require("initdb", "postgres", "createdb", "weed")
    import boto3

    user, (sql, s3, prefect, mlflow) = "nobody" if os.geteuid() == 0 else None, (free_port() for _ in range(4))
    subprocess.run(["initdb", "-U", "team", "-A", "trust", "pg"], cwd=servers.folder, user=user, check=True)
    servers.start("postgres", "postgres", "-D", "pg", "-p", sql, "-h", "127.0.0.1", "-k", "", "-F", user=user, port=sql)
    create = ["createdb", "-h", "127.0.0.1", "-p", str(sql), "-U", "team"]
    wait_for(lambda: not subprocess.call([*create, "prefect"]), 30, 1)
    subprocess.run([*create, "mlflow"], check=True)
    ports = [f"-{part}.port{grpc}={free_port()}" for part in ("master", "volume", "filer") for grpc in ("", ".grpc")]
    (servers.folder / "s3").mkdir()
    servers.variables |= {
        "AWS_ACCESS_KEY_ID": "team",
        "AWS_SECRET_ACCESS_KEY": "not-for-logs",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    weed = [
        "weed",
        "server",
        "-dir=s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-s3",
        f"-s3.port={s3}",
        f"-s3.port.grpc={free_port()}",
    ]
    servers.start("s3", *weed, *ports, port=s3)
    endpoint = f"http://127.0.0.1:{s3}"
    bucket = boto3.resource(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id="team",
        aws_secret_access_key="not-for-logs",
        region_name="us-east-1",
    ).Bucket("team")
    bucket.create()
    servers.start(
        "mlflow",
        *("mlflow", "server", "--port", mlflow, "--workers", 1, "--artifacts-destination", "s3://team/mlflow"),
        *("--backend-store-uri", f"postgresql+psycopg2://team@127.0.0.1:{sql}/mlflow"),
        MLFLOW_S3_ENDPOINT_URL=endpoint,
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )
    servers.start(
        "prefect",
        *("prefect", "server", "start", "--port", prefect, "--no-ui"),
        port=prefect,
        PREFECT_HOME=str(servers.folder / "prefect"),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"postgresql+asyncpg://team@127.0.0.1:{sql}/prefect",
    )
    servers.variables |= {
        "PREFECT_API_URL": f"http://127.0.0.1:{prefect}/api",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow}",
    }
    return endpoint, bucket


def test_two_workers_that_share_only_servers_give_the_local_pairs_though_one_is_killed(
    finished, servers, team, shell, load, tmp_path
):
    (endpoint, bucket), parent = team, tmp_path / "parent"
    shutil.copytree(finished / "data", parent / "data")
    changes = {"compute": {"workers": 2, "remote": "team"}, "objectives": {"dpo": False, "sft": False}}
    write_settings(parent / "params.yaml", read_settings(finished / "params.yaml").changed(changes))
    shell("anialign", "init", parent)
    shell("dvc", "remote", "add", "team", "s3://team/dvc", cwd=parent)
    shell("dvc", "remote", "modify", "team", "endpointurl", endpoint, cwd=parent)
    servers.start("up", "anialign", "up", "--no-gpu-worker", cwd=parent)
    wait_for(lambda: b"Ctrl-C stops" in (servers.folder / "up.log").read_bytes())
    homes = [tmp_path / name for name in ("one", "two")]
    workers = [
        servers.start(home.name, "anialign", "worker", home, ANIALIGN_CACHE=str(home / "cache")) for home in homes
    ]
    run = servers.start("run", "anialign", "run", "--on-workers", cwd=parent, ANIALIGN_WORKER_SILENCE="60")

    def sampling():
        assert run.poll() is None
        return [number for number, home in enumerate(homes) if any(home.glob("*/samples/clips/[!.]*.mp4"))]

    kill_tree(workers[wait_for(sampling, 600)[0]])
    assert run.wait(900) == 0
    assert "A worker was lost" in (servers.folder / "run.log").read_text()
    assert load(parent / "artifacts/pairs.json") == load(finished / "artifacts/pairs.json")
    assert "up to date" in shell("anialign", "run", cwd=parent, **servers.variables).stderr
    assert not (parent / "mlflow.db").exists()
    assert any(
        file.key.endswith("pytorch_lora_weights.safetensors") for file in bucket.objects.filter(Prefix="mlflow/")
    )
    client = MlflowClient(servers.variables["MLFLOW_TRACKING_URI"])
    assert "loss" in client.search_runs(["1"], "tags.stage = 'finetune@gapo'")[0].data.metrics

    # A child that fails, fails its parent; and one whose parent is stopped, stops.
    refusal = shell(
        "anialign",
        "run",
        "--on-workers",
        "--set",
        "evaluate.network=nobody/nothing",
        "--set",
        "compute.workers=1",
        cwd=parent,
        status=2,
        **servers.variables,
    ).stderr
    assert ("evaluate refused its input" in refusal, "nobody/nothing" in refusal) == (True, True)
    run = servers.start("cancelled", "anialign", "run", "--on-workers", "--set", "finetune.steps=5000", cwd=parent)
    [folder] = wait_for(lambda: [each for home in homes for each in home.glob("*") if stages_running_in(each)], pause=1)
    run.terminate()
    wait_for(lambda: not stages_running_in(folder), 60, 1)


@pytest.mark.parametrize(
    ("launcher", "stage"),
    [
        (["srun", "--ntasks=2"], ["generate"]),
        (["srun", "--ntasks=2"], ["finetune", "gapo"]),
        (["sbatch", "--wait", "--wrap"], ["score"]),
    ],
)
def test_stages_run_under_slurm(copied, servers, shell, load, free_port, launcher, stage):
    require("slurmctld", "slurmd", "srun", "munged")
    if os.geteuid():
        pytest.skip("slurmd needs root")
    home, host, ports = servers.folder, socket.gethostname().partition(".")[0], (free_port(), free_port())
    (home / "key").write_bytes(os.urandom(128))
    (home / "key").chmod(0o600)
    servers.start(
        "munge",
        "munged",
        "-F",
        "-f",
        *(f"--{name}={home / name}" for name in ("socket", "pid-file", "seed-file")),
        f"--key-file={home / 'key'}",
    )
    (home / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={ports[0]}\nSlurmdPort={ports[1]}\n"
        f"AuthInfo=socket={home}/socket\nStateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool\n"
        f"SlurmctldPidFile={home}/controller.pid\nSlurmdPidFile={home}/node.pid\nProctrackType=proctrack/linuxproc\n"
        "SelectType=select/cons_tres\nMpiDefault=none\nReturnToService=2\nSlurmdParameters=config_overrides\n"
        f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2\nPartitionName=all Nodes={host} Default=YES State=UP\n"
    )
    servers.variables["SLURM_CONF"] = str(home / "slurm.conf")
    wait_for((home / "socket").exists)
    servers.start("slurmctld", "slurmctld", "-D", port=ports[0])
    servers.start("slurmd", "slurmd", "-D", port=ports[1])

    output = {
        "generate": "candidates/candidates.json",
        "finetune": "adapters/gapo/adapter.json",
        "score": "scores.json",
    }
    before = load(path := copied / "artifacts" / output[stage[0]])
    path.unlink()
    shutil.rmtree(copied / "samples/clips")
    shutil.rmtree(copied / "samples/adapters")
    write_settings(
        copied / "params.yaml", read_settings(copied / "params.yaml").changed({"compute": {"launcher": launcher}})
    )
    shell("anialign", "stage", *stage, cwd=copied, **servers.variables)
    rounded = dict.fromkeys(("drift", "validation_gain"))
    assert load(path) | rounded == before | rounded
    assert "JobState=COMPLETED" in shell("scontrol", "show", "job", **servers.variables).stdout
    assert not any((copied / ".work/journals").iterdir())
