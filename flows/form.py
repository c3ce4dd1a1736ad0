"""The settings as a form in the Prefect UI. A run applies what was changed in the form, and nothing else."""

import json

from pydantic import Field

from anialign.config.params import differences, with_values
from anialign.config.settings import Settings
from anialign.errors import UserError


class Form(Settings):
    # It lies inside `settings`, since a run made through the API replaces that parameter whole, and so has none.
    opened_with: str | None = Field(None, title="Opened with")
    """Leave this as it is. It records params.yaml as the form showed it, so that only your changes are applied."""

    @classmethod
    def showing(cls, stored: Settings, wanted: Settings | None = None) -> Form:
        """Return the form that was opened with `stored`, and has been filled in with `wanted`."""
        return cls(**(wanted or stored).model_dump(), opened_with=json.dumps(differences(Settings(), stored)))

    def applied_to(self, stored: Settings) -> Settings:
        """Return `stored` with the form's changes. Without `opened_with`, each setting that is named is a change."""
        if self.opened_with is None:
            return stored.changed(self.model_dump(exclude_unset=True, exclude={"opened_with"}), "settings")
        # The UI leaves an emptied box out, which gives the setting its default.
        return with_values(stored, differences(self._shown(), self), "settings")

    def following(self, stored: Settings) -> Form:
        """Return the form for a changed params.yaml. A value saved in the form stays until the file changes it too."""
        if self.opened_with is None:
            return Form.showing(stored)
        edited = differences(self._shown(), stored)
        saved = {name: value for name, value in differences(self._shown(), self).items() if name not in edited}
        return Form.showing(stored, with_values(stored, saved, "settings"))

    def _shown(self) -> Settings:
        try:
            return with_values(Settings(), dict(json.loads(self.opened_with or "{}")), "settings.opened_with")
        except (TypeError, ValueError) as error:
            raise UserError("settings.opened_with has been edited. Open the form again, and leave it alone.") from error
