"""The names at the top of the package. `__init__` reads these imports, and does each when it is needed."""

from tensorgraph import (
    autodiff,
    autograph,
    bitwise,
    compat,
    config,
    data,
    debugging,
    distribute,
    dtypes,
    errors,
    estimator,
    experimental,
    extend,
    feature_column,
    graph_util,
    image,
    io,
    keras,
    linalg,
    lookup,
    math,
    nest,
    nn,
    onnx,
    parametric,
    probability,
    random,
    saved_model,
    signal,
    strings,
    summary,
    train,
    training,
    version,
)
from tensorgraph.eager.custom_gradient import custom_gradient, grad_pass_through, recompute_grad
from tensorgraph.eager.devices import device
from tensorgraph.eager.module import Module
from tensorgraph.eager.naming import get_current_name_scope, name_scope
from tensorgraph.eager.recorder import UnconnectedGradients
from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.tape import GradientTape, gradients, hessians
from tensorgraph.eager.variable import Variable, VariableAggregation, VariableSynchronization, variable_creator_scope
from tensorgraph.function.control_flow import case, cond, switch_case, while_loop
from tensorgraph.function.function import function
from tensorgraph.function.functional import foldl, foldr, map_fn, scan
from tensorgraph.function.tensor_array import TensorArray
from tensorgraph.function.trace import (
    control_dependencies,
    executing_eagerly,
    group,
    init_scope,
    inside_function,
    no_op,
)
from tensorgraph.function.vmap import vectorized_map
from tensorgraph.graph.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from tensorgraph.graph.dtypes import bool_ as bool
from tensorgraph.graph.dtypes import float16 as half
from tensorgraph.graph.dtypes import float64 as double
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.shapes import TensorShape, TensorSpec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.keras import initializers, losses, metrics, optimizers
from tensorgraph.ops.casts import bitcast, cast, saturate_cast
from tensorgraph.ops.casts import complex_ as complex
from tensorgraph.ops.clipping import clip_by_global_norm, clip_by_norm, clip_by_value
from tensorgraph.ops.creation import (
    constant,
    convert_to_tensor,
    eye,
    fill,
    get_static_value,
    is_symbolic_tensor,
    is_tensor,
    linspace,
    meshgrid,
    one_hot,
    ones,
    ones_like,
    sequence_mask,
    zeros,
    zeros_like,
)
from tensorgraph.ops.creation import range_ as range
from tensorgraph.ops.debugging import Assert, assert_equal, assert_greater, assert_less, assert_rank
from tensorgraph.ops.elementwise import abs_ as abs
from tensorgraph.ops.elementwise import (
    add,
    add_n,
    divide,
    equal,
    floor,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    realdiv,
    scalar_mul,
    sign,
    sqrt,
    square,
    subtract,
    truncatediv,
    truncatemod,
)
from tensorgraph.ops.elementwise import divide as truediv
from tensorgraph.ops.elementwise import pow_ as pow
from tensorgraph.ops.elementwise import round_ as round
from tensorgraph.ops.gathering import boolean_mask, gather, gather_nd, unravel_index, where
from tensorgraph.ops.indexing import newaxis, strided_slice
from tensorgraph.ops.indexing import slice_ as slice
from tensorgraph.ops.initializers import (
    constant_initializer,
    ones_initializer,
    random_normal_initializer,
    random_uniform_initializer,
    zeros_initializer,
)
from tensorgraph.ops.linalg.norms import norm
from tensorgraph.ops.linalg.products import einsum, matmul, tensordot
from tensorgraph.ops.linalg.solvers import eig, eigvals
from tensorgraph.ops.printing import print
from tensorgraph.ops.python import numpy_function, py_function
from tensorgraph.ops.rearranging import (
    concat,
    pad,
    repeat,
    reverse,
    reverse_sequence,
    roll,
    split,
    stack,
    tile,
    unstack,
)
from tensorgraph.ops.reductions import (
    argmax,
    argmin,
    cumsum,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from tensorgraph.ops.scattering import (
    dynamic_partition,
    dynamic_stitch,
    scatter_nd,
    tensor_scatter_nd_add,
    tensor_scatter_nd_max,
    tensor_scatter_nd_min,
    tensor_scatter_nd_sub,
    tensor_scatter_nd_update,
)
from tensorgraph.ops.segments import histogram_fixed_width, histogram_fixed_width_bins
from tensorgraph.ops.shapes import (
    broadcast_dynamic_shape,
    broadcast_static_shape,
    broadcast_to,
    ensure_shape,
    expand_dims,
    identity,
    identity_n,
    rank,
    reshape,
    shape,
    shape_n,
    size,
    squeeze,
    stop_gradient,
    transpose,
)
from tensorgraph.ops.sorting import argsort, searchsorted, sort, unique, unique_with_counts
from tensorgraph.ops.strings import as_string
from tensorgraph.ops.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    exp,
    sigmoid,
    sin,
    sinh,
    tan,
    tanh,
)
from tensorgraph.primitives.reports import get_logger
from tensorgraph.savedmodel.graphdefs import import_graph_def
