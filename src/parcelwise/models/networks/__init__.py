"""The Fixed Grouping Layer and the networks of its paper."""
