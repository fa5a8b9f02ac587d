"""Keeps a run under `budget_usd` by reserving each request's worst case before it is sent."""

import asyncio
from collections.abc import Callable

from ...core.errors import BudgetSpent

_CLAIM_AHEAD = 0.01
"""The share of the budget that is claimed beyond need, so that the ledger is not written for every request."""


class Budget:
    def __init__(self, limit: float, claim: Callable[[float, float], float]) -> None:
        """`claim(wanted, limit)` durably takes up to `wanted` dollars in all for this process, and returns them."""
        self.limit = limit
        self.keep_back = 0.0
        """Dollars that requests may not touch for now."""
        self._claim = claim
        self._spent = self._reserved = self._granted = 0.0
        self._in_flight = 0
        self._settled = asyncio.Event()

    def try_reserve(self, amount: float) -> bool:
        need = self._spent + self._reserved + amount + self.keep_back
        if need > self._granted:
            self._granted = self._claim(need + _CLAIM_AHEAD * self.limit, self.limit)
        if need > self._granted:
            return False
        self._reserved += amount
        self._in_flight += 1
        return True

    async def reserve(self, amount: float) -> None:
        """Wait for requests in flight to return what they did not use."""
        while not self.try_reserve(amount):
            if not self._in_flight:
                left = max(0.0, self._granted - self._spent - self.keep_back)
                raise BudgetSpent(
                    f"The budget of ${self.limit:g} has ${left:.4f} left, and the next request could cost "
                    f"${amount:.4f}. Raise `budget_usd` and run the same command again; finished trials are kept."
                )
            self._settled.clear()
            await self._settled.wait()

    def settle(self, reserved: float, cost: float) -> None:
        self._in_flight -= 1
        self._reserved = self._reserved - reserved if self._in_flight else 0.0
        self._spent += cost
        self._settled.set()

    def release(self) -> None:
        """Give back what was claimed and not spent."""
        if self._granted:
            self._granted = self._claim(self._spent + self._reserved, float("inf"))
