import pytest

from evalclimb.adapters.models.prices import Prices
from evalclimb.core.settings.eval import Price

PRICES = Prices({"invented": Price(input=2, output=10, cache_read=0.2)})


@pytest.mark.parametrize("model", ["claude-sonnet-5", "invented"])
@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"cache_creation_input_tokens": 10_000, "cache_creation": {"ephemeral_1h_input_tokens": 10_000}}, 0.04),
        ({"cache_creation_input_tokens": 10_000, "cache_creation": None}, 0.025),
        ({"input_tokens": 1000, "cache_read_input_tokens": 10_000, "output_tokens": 100}, 0.005),
    ],
)
def test_listed_and_stated_prices(model, usage, dollars):
    assert PRICES.actual(model, {"usage": usage}) == pytest.approx(dollars)
    assert PRICES.actual(model, {"usage": usage}, batch=True) == pytest.approx(dollars / 2)


def test_local_is_free_and_unknown_is_none():
    usage = {"usage": {"input_tokens": 5, "output_tokens": 5}}
    assert (PRICES.actual("local:any", usage), PRICES.actual("claude-sonnet-99", usage)) == (0, None)
