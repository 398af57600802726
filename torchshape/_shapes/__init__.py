"""The geometry of curves: splines, SRVs, rotations and the sphere. Nothing here is public."""
