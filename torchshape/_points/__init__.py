"""The geometry of point sets: neighbours, repeats, kernels and shuffles. Nothing here is public."""
