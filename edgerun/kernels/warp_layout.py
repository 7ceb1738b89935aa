"""The table that tells the warp kernel where to read. The build imports this, so it needs no NumPy.

Along a run of pixels, each coordinate of the source is a parabola. The table is rows x runs x 2 axes x 3
terms, the constant one first: a fifth of the size of OpenCV's smallest map.
"""

RUN_PX = 16
POSITION_BITS = 14  # of fraction
WEIGHT_BITS = 7
MIN_SIDE_PX = 4  # the chroma planes then have two cells each way
