"""What the project aims at, as the words that a benchmark prints after a figure."""

from collections.abc import Callable


def at_most(limit: float, figure: float, *spread: float) -> str:
    return f" Target: at most {limit:g}, {_verdict(lambda each: each <= limit, figure, spread)}."


def at_least(limit: float, figure: float, *spread: float) -> str:
    return f" Target: at least {limit:g}, {_verdict(lambda each: each >= limit, figure, spread)}."


def _verdict(is_met: Callable[[float], bool], figure: float, spread: tuple[float, ...]) -> str:
    """A figure is borderline if a part of its spread is on the target's other side."""
    is_borderline = any(is_met(each) != is_met(figure) for each in spread)
    return ("met" if is_met(figure) else "MISSED") + " (borderline)" * is_borderline
