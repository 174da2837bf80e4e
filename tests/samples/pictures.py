"""Files in the formats of the data sets of pictures."""

import numpy as np


def idx(values):
    """An array of bytes in MNIST's format."""
    values = np.asarray(values, np.uint8)
    return (
        bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
    )
