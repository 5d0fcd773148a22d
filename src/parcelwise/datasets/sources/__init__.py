"""Data sources for studies and resting-state scans: downloads, BIDS directories, simulations."""
