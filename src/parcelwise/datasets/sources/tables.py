"""The table of a study whose maps are downloaded or generated."""

from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.datasets.sources.demo import write_demo
from parcelwise.datasets.sources.neurovault import fetch_collection
from parcelwise.datasets.sources.open_data import fetch_study


def fetch_source_table(source: dict[str, Any], cache: Path, demo_directory: Path) -> pd.DataFrame:
    """Fetch all maps of a ``neurovault`` or ``dataset`` source, and return their table."""
    if collection := dict(source.get("neurovault", {})):
        return fetch_collection(collection.pop("id"), cache, **collection)
    dataset = source["dataset"]
    if dataset["name"] == "demo":
        return write_demo(demo_directory, dataset.get("n_subjects"))
    return fetch_study(cache=cache, **dataset)
