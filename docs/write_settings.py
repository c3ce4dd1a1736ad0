"""Prints settings.md from the settings' own declarations."""

import json

from anialign.config.settings import declared

print("# Settings\n")
print("Set them in `params.yaml`, with `--set KEY=VALUE`, or in the Prefect form. `make docs` writes this page.")
print("Under `generator` and `finetune`, an empty value means the [preset's](your-model.md#presets).\n")
print("| Setting | Default | Meaning |\n|---|---|---|")
for name, field in declared():
    default = "" if field.default is None else f"`{json.dumps(field.default)}`"
    print(f"| `{name}` | {default} | {field.description or 'How much this dimension counts in `reward`.'} |")
