"""Construction of validated datasets from tables, downloads and simulations."""
