"""Ward trees on an adjacency graph, atlases, and the reduction of resting-state scans."""
