"""Layers."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import family, serialize
from tensorgraph.keras.layers.attention import AdditiveAttention, Attention, MultiHeadAttention
from tensorgraph.keras.layers.cells import GRUCell, LSTMCell, SimpleRNNCell, StackedRNNCells
from tensorgraph.keras.layers.convolutions import (
    Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose, DepthwiseConv1D, DepthwiseConv2D,
    SeparableConv1D, SeparableConv2D,
)  # fmt: skip
from tensorgraph.keras.layers.core import (
    ELU, Activation, Dense, EinsumDense, Embedding, Identity, Input, InputLayer, InputSpec, Lambda, LeakyReLU, Masking,
    PReLU, ReLU, Softmax, TimeDistributed,
)  # fmt: skip
from tensorgraph.keras.layers.layer import Layer
from tensorgraph.keras.layers.noise import Dropout, GaussianDropout, GaussianNoise, SpatialDropout1D, SpatialDropout2D
from tensorgraph.keras.layers.normalization import (
    BatchNormalization, GroupNormalization, LayerNormalization, Normalization, RMSNormalization, UnitNormalization,
)  # fmt: skip
from tensorgraph.keras.layers.preprocessing import RandomFlip, Rescaling, Resizing
from tensorgraph.keras.layers.recurrent import GRU, LSTM, RNN, Bidirectional, SimpleRNN
from tensorgraph.keras.layers.reshaping import (
    Add, Average, Concatenate, Dot, Flatten, Maximum, Minimum, Multiply, Permute, RepeatVector, Reshape, Subtract, add,
    average, concatenate, dot, maximum, minimum, multiply, subtract,
)  # fmt: skip
from tensorgraph.keras.layers.spatial import (
    AveragePooling1D, AveragePooling2D, AveragePooling3D, Cropping1D, Cropping2D, GlobalAveragePooling1D,
    GlobalAveragePooling2D, GlobalAveragePooling3D, GlobalMaxPooling1D, GlobalMaxPooling2D, GlobalMaxPooling3D,
    MaxPooling1D, MaxPooling2D, MaxPooling3D, UpSampling1D, UpSampling2D, UpSampling3D, ZeroPadding1D, ZeroPadding2D,
    ZeroPadding3D,
)  # fmt: skip

MaxPool1D, MaxPool2D, MaxPool3D = MaxPooling1D, MaxPooling2D, MaxPooling3D
AvgPool1D, AvgPool2D, AvgPool3D = AveragePooling1D, AveragePooling2D, AveragePooling3D
GlobalMaxPool1D, GlobalMaxPool2D = GlobalMaxPooling1D, GlobalMaxPooling2D
GlobalAvgPool1D, GlobalAvgPool2D = GlobalAveragePooling1D, GlobalAveragePooling2D
Convolution1D, Convolution2D = Conv1D, Conv2D
_, deserialize = family(__name__)

__all__ = [name for name in dir() if name[0].isupper()]
__all__ += "add average concatenate deserialize dot maximum minimum multiply serialize subtract".split()
__getattr__ = absent(__name__)
