"""The columns of each table. A part that an earlier format wrote lacks the newer columns, which read as null."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pyarrow as pa

FORMAT = 3

Table = Literal["trials", "grades", "calls", "results", "runs", "rounds", "variants", "cases", "splits", "notes"]
PooledTable = Literal["trials", "grades", "calls"]
ROW_IDS: dict[PooledTable, str | None] = {"trials": "trial_id", "grades": "grade_id", "calls": None}
"""The column that tells a table's rows apart. Calls have none: a pool holds those of one run."""

_TEXT, _INT, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_JSON = pa.large_string()
_TIME, _TEXTS = pa.timestamp("us"), pa.list_(_TEXT)
_SQL_TYPES: dict[pa.DataType, str] = {
    _TEXT: "VARCHAR", _JSON: "VARCHAR", _INT: "BIGINT", _REAL: "DOUBLE", _FLAG: "BOOLEAN", _TIME: "TIMESTAMP",
    _TEXTS: "VARCHAR[]",
}  # fmt: skip


def _columns(**types: pa.DataType) -> pa.Schema:
    return pa.schema(list(types.items()))


SCHEMAS: dict[Table, pa.Schema] = {
    "trials": _columns(
        trial_id=_TEXT, replaces=_TEXT, run_id=_TEXT, variant=_TEXT, case_id=_TEXT, input_key=_TEXT, repeat=_INT,
        fresh=_FLAG, status=_TEXT, fault=_TEXT, error=_TEXT, output=_JSON, tool_calls=_JSON, files=_JSON,
        served_model=_TEXT, input_tokens=_INT, output_tokens=_INT, cost_usd=_REAL, seconds=_REAL, created=_TIME,
        calls=_JSON, reuse_key=_TEXT, is_json=_FLAG, conversation=_JSON, ended=_TEXT, user_usd=_REAL, user_model=_TEXT,
    ),
    "grades": _columns(
        grade_id=_TEXT, replaces=_TEXT, trial_id=_TEXT, run_id=_TEXT, grader=_TEXT, case_id=_TEXT, case_key=_TEXT,
        score=_REAL, reason=_JSON, extracted=_TEXT, error=_TEXT, cost_usd=_REAL, created=_TIME, calls=_JSON,
        answered=_FLAG, reuse_key=_TEXT, metrics=_TEXT, reasons=_JSON, zeroed=_TEXTS, parts=_JSON, reuses=_TEXTS,
        reused_usd=_REAL,
    ),
    "calls": _columns(
        run_id=_TEXT, role=_TEXT, label=_TEXT, cost_usd=_REAL, created=_TIME, calls=_JSON, trial_id=_TEXT,
    ),
    "results": _columns(
        run_id=_TEXT, trial_id=_TEXT, grade_id=_TEXT, case_id=_TEXT, variant=_TEXT, repeat=_INT, fresh=_FLAG,
        status=_TEXT, fault=_TEXT, score=_REAL, extracted=_TEXT, cost_usd=_REAL, seconds=_REAL, input_tokens=_INT,
        output_tokens=_INT, served_model=_TEXT, error=_TEXT, judge_usd=_REAL, answered=_FLAG,
        metrics=_TEXT, zeroed=_TEXTS, ended=_TEXT, user_usd=_REAL, not_for=_TEXTS,
    ),
    "runs": _columns(
        run_id=_TEXT, kind=_TEXT, eval=_TEXT, identity=_TEXT, status=_TEXT, started=_TIME, cases=_TEXT, grader=_TEXT,
        variant=_TEXT, headline=_TEXT, cost_usd=_REAL, result=_JSON, position=_INT, commit=_TEXT, branch=_TEXT,
        dirty=_FLAG,
    ),
    "rounds": _columns(
        run_id=_TEXT, number=_INT, decision=_TEXT, reason=_TEXT, rationale=_JSON, diff=_JSON, variant=_TEXT,
        train_gain=_REAL, test_gain=_REAL, trials=_INT,
    ),
    "variants": _columns(variant=_TEXT, files=_JSON, api=_JSON, harness=_TEXT),
    "cases": _columns(
        version=_TEXT, id=_TEXT, input_key=_TEXT, case_key=_TEXT, input=_JSON, expected=_JSON, tags=_TEXTS,
        source=_TEXT, why_hard=_TEXT, group=_TEXT, record=_JSON,
    ),
    "splits": _columns(input_key=_TEXT, side=_TEXT, created=_TIME),
    "notes": _columns(note=_JSON),
}  # fmt: skip


def source(table: Table, parts: Sequence[Path]) -> str:
    """SQL that reads these parts, with all of the table's columns whichever format wrote them."""
    types = [(name, _SQL_TYPES[kind]) for name, kind in zip(SCHEMAS[table].names, SCHEMAS[table].types, strict=True)]
    if not parts:
        return "(SELECT " + ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types) + " WHERE false)"
    # The folder's name is the user's: it may hold quotes, wildcards or `key=value`.
    paths = "','".join(glob.escape(str(part)).replace("'", "''") for part in parts)
    columns = ", ".join(f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in types)
    return f"read_parquet(['{paths}'], hive_partitioning = false, schema = MAP {{{columns}}})"
