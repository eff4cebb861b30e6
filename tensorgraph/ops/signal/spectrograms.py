"""Short-time analysis: frames, windows, the STFT and the mel scale."""

import math
from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, float32, float64, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops.arrays import replaced
from tensorgraph.ops.arguments import as_axis, as_scalar, as_size, as_sizes, larger, positions
from tensorgraph.ops.signal.transforms import dct, fitted, irfft, rfft
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.indexing import Gather, Scatter
from tensorgraph.primitives.reductions import reduce


def _places(count: Any, length: Any, step: Any) -> Tensor:
    """Where in the signal each element of each frame lies."""
    return positions(count, 0, 2) * step + positions(length)


@deferrable
def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: Any = -1,
    name: str | None = None,
) -> Tensor:
    """Replaces an axis by two: [frames, frame_length]. `pad_end` keeps the frames that reach past the end."""
    x, (length, step) = convert(signal), as_sizes([frame_length, frame_step])
    require(step > 0, "frame_step must be positive, not {}.", step)
    axis = as_axis(axis, rank(x))
    size = dims(x)[axis]
    count = (size + step - 1) // step if pad_end else larger((size - length) // step + 1, 0)
    if pad_end:
        x = slicing.Pad()(x, convert(pad_value, x.dtype), *replaced([0] * 2 * rank(x), rank(x) + axis, length))
    return Gather(axis)(x, _places(count, length, step))


@deferrable
def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """Joins [..., frames, length] into one signal, adding the frames where they overlap."""
    x, step = convert(signal), as_size(frame_step)
    require(rank(x) >= 2, "overlap_and_add needs [..., frames, length], but got shape {}.", x.dims)
    *batch, count, length = dims(x)
    silence = views.zeros([*batch, (count - 1) * step + length], x.dtype)
    return Scatter(len(batch), "add")(silence, _places(count, length, step), x)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float) -> Tensor:
    dtype, length = as_dtype(dtype), as_size(window_length)
    require(dtype.is_floating, "A window must have a float dtype, not {}.", dtype.name)
    # As in TensorFlow, a window of odd length is always symmetric.
    period = as_scalar(length - 1 + ew.cast(convert(periodic), int64) * (1 - length % 2), float64)
    wave = special.cos(2 * math.pi * positions(length, dtype=float64) / period)
    return ew.cast(ew.where(period == 0, 1, level - (1 - level) * wave), dtype)


def hann_window(window_length: Any, periodic: Any = True, dtype: Any = float32, name: str | None = None) -> Tensor:
    """A raised cosine that starts at 0."""
    return _raised_cosine(window_length, periodic, dtype, 0.5)


def hamming_window(window_length: Any, periodic: Any = True, dtype: Any = float32, name: str | None = None) -> Tensor:
    """A raised cosine that starts at 0.08."""
    return _raised_cosine(window_length, periodic, dtype, 0.54)


def _fft_length(fft_length: Any, frame_length: Any) -> Any:
    """By default, the first power of two that holds a frame."""
    if fft_length is not None:
        return fft_length
    powers = 2 ** positions(62)
    return reduce("min", ew.where(powers >= as_size(frame_length), powers, int64.max))


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The spectrum of each windowed frame: [..., frames, fft_length // 2 + 1]."""
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames = frames * window_fn(frame_length, dtype=frames.dtype)
    return rfft(frames, [_fft_length(fft_length, frame_length)])


@deferrable
def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    name: str | None = None,
) -> Tensor:
    """A signal from its stft. It is the original if `window_fn` comes from inverse_stft_window_fn."""
    frames = fitted(irfft(stfts, [_fft_length(fft_length, frame_length)]), as_sizes([frame_length]))
    if window_fn is not None:
        frames = frames * window_fn(frame_length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Any = hann_window, name: str | None = None
) -> Callable[..., Tensor]:
    """The window function with which inverse_stft undoes a stft that used `forward_window_fn`."""

    def window_fn(frame_length: Any, dtype: Any) -> Tensor:
        window, (length, step) = forward_window_fn(frame_length, dtype=dtype), as_sizes([frame_length, frame_step])
        energy = reduce("add", frame(window * window, step, step, pad_end=True), [0])
        return window / Gather(0)(energy, positions(length) % step)

    return window_fn


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = float32,
    name: str | None = None,
) -> Tensor:
    """The matrix that takes a spectrogram to triangular bands, evenly spaced on HTK's mel scale."""
    bands, bins = as_sizes([num_mel_bins, num_spectrogram_bins])
    rate, low, high = (ew.coerce(x, float64) for x in (sample_rate, lower_edge_hertz, upper_edge_hertz))
    require(
        (low >= 0) & (low < high) & (high <= rate / 2),
        "The edges must rise, from 0 at least to sample_rate / 2 at most.",
    )
    hertz = positions(bins, 0, 2, float64) * rate / 2 / as_scalar(bins - 1, float64)
    mel, low, high = (special.log1p(x / 700) for x in (hertz, low, high))
    position = (mel - low) / (high - low) * as_scalar(bands + 1, float64)
    return ew.cast(ew.relu(1 - abs(position - 1 - positions(bands, dtype=float64))), as_dtype(dtype))


@deferrable
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Tensor:
    """Mel-frequency cepstral coefficients, scaled as HTK's."""
    x = convert(log_mel_spectrograms)
    return dct(x) / ew.cast(ew.sqrt(2 * as_scalar(dims(x)[-1], float64)), x.dtype)
