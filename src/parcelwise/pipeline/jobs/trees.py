"""The Ward trees of a fold."""

__lazy_modules__ = ["parcelwise.decoding.parcels", "threadpoolctl"]

from pathlib import Path

from threadpoolctl import threadpool_limits

from parcelwise.decoding.parcels import build_trees
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.outputs.cache import CacheEntry


def get_trees_entry(context: StudyContext, fold: str) -> CacheEntry:
    return context.get_entry(f"trees/{fold}", "trees")


def update_trees(context: StudyContext, fold: str) -> Path:
    """Build a fold's trees unless they are cached, and return their directory."""
    entry = get_trees_entry(context, fold)
    if not entry.is_current:
        # The random projection of the maps could round differently with more threads.
        with entry.open_for_update() as directory, threadpool_limits(1):
            splits = context.make_splits(fold)
            build_trees(context.preprocessor, splits, context.design.seed, directory)
    return entry.directory
