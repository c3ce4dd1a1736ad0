"""Runs Great Expectations over a table, and turns each failure into a problem with a line and a cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import pandas as pd

from anialign.dataset.table import Table


@dataclass(frozen=True)
class Rule:
    expectation: Any
    cause: str
    """Says what is wrong with a row that fails; `{column}` stands for its cell, and `{unit}` for line or row."""


def enforce(table: Table, checked: pd.DataFrame, rules: Sequence[Rule]) -> None:
    """`checked` has the table's lines as its index. Failures are added to the table's problems."""
    if checked.empty:
        return
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("tables").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": checked.rename_axis(None)})
    for rule in rules:
        outcome = batch.validate(rule.expectation, result_format="COMPLETE")
        if "unexpected_index_list" not in outcome.result:
            raise RuntimeError(f"{rule.expectation.expectation_type} did not run: {outcome.exception_info}")
        for line, row in checked.loc[outcome.result["unexpected_index_list"]].to_dict("index").items():
            table.complain(line, rule.cause.format_map(row | {"unit": table.unit}))
