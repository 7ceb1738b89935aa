"""What the disparity kernels and their callers agree on. The build imports this, so it needs no NumPy."""

# A cell's disparity is the mean over this many channels either side of its best.
WINDOW_RADIUS = 2
# Each cell becomes this many pixels a side, and each of those weighs the 3 x 3 cells around it.
SUB_PIXELS = 2
NEIGHBOURS = 9
BLEND_CHANNELS = SUB_PIXELS * SUB_PIXELS * NEIGHBOURS
# The confidence of a cell whose logits are not all finite.
NOT_FINITE = -1.0
