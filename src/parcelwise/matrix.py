"""The public functions with which a model of your own reads a matrix in blocks."""

from parcelwise.core.matrix import MatrixView, iter_column_blocks, iter_row_blocks

__all__ = ["MatrixView", "iter_column_blocks", "iter_row_blocks"]
