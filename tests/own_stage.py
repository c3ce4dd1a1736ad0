"""A workspace whose one stage is the user's own and costs nothing, for tests of how runs start and end."""

from servers import wait_for

from anialign.config.params import read_settings

GRAPH = """\
# In place of `anialign stage`.
stages:
  work:
    cmd: sh work.sh
    deps: [work.sh]
    params: [seed, mine, finetune, generator, tables]
    outs: [{seen.yaml: {cache: false}}]
    meta: {pool: gpu}
"""
SCRIPT = """\
cp params.yaml seen.yaml
echo "steps: 3/10, 0:00:07 left" >&2
if [ -e refuse ]; then echo "prompts.csv, line 7: no such image" >&2; exit 2; fi
touch begun
while [ -e hold ]; do sleep 0.1; done
"""
PARAMS = """\
# The studio's own.
finetune: {beta: 55}
generator:
  negative_prompt: blur
tables:
  columns: {MQ: motion, VQ: appeal}
"""


class OwnStage:
    def __init__(self, folder, shell):
        shell("anialign", "init", folder)
        self.folder, self.params = folder, folder / "params.yaml"
        (folder / "dvc.yaml").write_text(GRAPH)
        (folder / "work.sh").write_text(SCRIPT)
        self.reset()

    def reset(self):
        for name in ("hold", "refuse", "begun", "seen.yaml"):
            (self.folder / name).unlink(missing_ok=True)
        self.params.write_text(PARAMS)

    def make(self, name):
        """With `hold` the stage waits, and with `refuse` it refuses its input."""
        (self.folder / name).touch()

    def wait_until_begun(self):
        wait_for((self.folder / "begun").exists)

    def edit(self, old, new):
        assert old in self.params.read_text()
        self.params.write_text(self.params.read_text().replace(old, new, 1))

    def stored(self):
        return read_settings(self.params)

    def seen(self):
        """Returns the settings that the stage ran with."""
        return read_settings(self.folder / "seen.yaml")
