"""The formula of each layer and loss, as a function that holds no state."""

from ...ops.smooth import sigmoid, tanh
from ...ops.windows import pad
from . import basic
from .activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsigmoid,
    relu,
    selu,
    silu,
    softmax,
    softplus,
)
from .attention import scaled_dot_product_attention
from .basic import dropout, dropout2d, embedding, linear, one_hot
from .classification import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    kl_div,
    nll_loss,
)
from .convolution import conv1d, conv2d, conv_transpose2d
from .normalization import (
    batch_norm,
    cosine_similarity,
    group_norm,
    layer_norm,
    normalize,
    rms_norm,
)
from .pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from .regression import huber_loss, l1_loss, mse_loss, smooth_l1_loss
from .resizing import interpolate, pixel_shuffle
