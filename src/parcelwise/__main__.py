"""`python -m parcelwise`."""

from parcelwise.pipeline.cli import main

main()
