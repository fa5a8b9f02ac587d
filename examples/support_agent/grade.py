"""Grades a conversation by what it did to the orders. What the agent said it did counts for nothing."""

import json
from pathlib import Path
from typing import Any

BEFORE = json.loads(Path(__file__).with_name("orders.json").read_text())


def grade(expected: dict[str, Any], tool_calls: list[dict[str, Any]], files: dict[str, str]) -> tuple[bool, str]:
    if not any(call["name"] == "find_order" for call in tool_calls):
        return False, "The agent looked up no order."
    after = json.loads(files["orders.json"]) if "orders.json" in files else BEFORE
    for number, order in BEFORE.items():
        for field, wanted in (order | expected["changes"].get(number, {})).items():
            found = after[number][field]
            # The agent may write an address in its own way, or add the town.
            if not (wanted.lower() in found.lower() if field == "address" else found == wanted):
                return False, f"Order {number} ends with {field} `{found}`, but should have `{wanted}`."
    return True, "The orders end as they should."
