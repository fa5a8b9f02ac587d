"""The agent's tools. They do whatever they are told, so keeping to the shop's rules is up to the agent.

Each conversation has its own copy of orders.json, which lasts from turn to turn.
"""

import json
from pathlib import Path
from typing import Any

ORDERS = Path(__file__).with_name("orders.json")
Order = dict[str, Any]


def find_order(number: str) -> Order:
    orders = json.loads(ORDERS.read_text())
    if _key(number) not in orders:
        raise LookupError(f"There is no order {number}.")
    return orders[_key(number)]


def cancel_order(number: str) -> Order:
    return _change(number, status="cancelled")


def change_address(number: str, address: str) -> Order:
    return _change(number, address=address)


def start_return(number: str, remedy: str) -> Order:
    return _change(number, status=f"returned for {remedy}")


def _key(number: str) -> str:
    return number.strip(" #").upper()


def _change(number: str, **fields: str) -> Order:
    order = find_order(number) | fields
    ORDERS.write_text(json.dumps(json.loads(ORDERS.read_text()) | {_key(number): order}))
    return order
