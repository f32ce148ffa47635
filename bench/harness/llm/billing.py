"""What the mock charges, in exact decimals."""

from dataclasses import dataclass
from decimal import Decimal

from harness.quotas import monthly

MODEL = "mock-large"


@dataclass(frozen=True)
class Tokens:
    """No token is in two of these."""

    input: int = 0
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def all_input(self) -> int:
        return self.input + self.cached + self.cache_write

    @property
    def all_output(self) -> int:
        return self.output + self.reasoning

    @property
    def total(self) -> int:
        return self.all_input + self.all_output


@dataclass(frozen=True)
class Price:
    """For a million tokens."""

    input: str
    cached_input: str
    cache_write: str
    output: str

    def of(self, tokens: Tokens) -> Decimal:
        millionths = (
            tokens.input * Decimal(self.input)
            + tokens.cached * Decimal(self.cached_input)
            + tokens.cache_write * Decimal(self.cache_write)
            + tokens.all_output * Decimal(self.output)
        )
        return millionths / 1_000_000


# No two are alike, so that a token of the wrong kind shows in the sum.
PRICE = Price("3.1", "0.37", "4.625", "11.3")
MODEL_PRICES = {MODEL: vars(PRICE)}

# Real models, for which the guard's built-in table must come to the same.
LIST_PRICES = {
    "gpt-4o": Price("2.5", "1.25", "2.5", "10"),
    "claude-haiku-4-5": Price("1", "0.1", "1.25", "5"),
}


def budget(limit: Decimal | str | int, currency: str = "USD") -> dict[str, object]:
    """A `spend` whose period neither began nor ends within days of now."""
    return {**monthly(0), "limit": str(limit), "currency": currency}
