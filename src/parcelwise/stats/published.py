"""Comparison of measured scores with published scores."""

import pandas as pd


def add_published_scores(
    table: pd.DataFrame, metric: str, published: pd.Series, std_column: str = "sd"
) -> pd.DataFrame:
    """Add the ``published`` scores, and flag each difference that exceeds ``std_column``."""
    published = published.astype(float)
    return table.assign(
        published=published, flagged=(table[metric] - published).abs() > table[std_column]
    )
