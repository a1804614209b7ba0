//! The operations. Each means what the StableHLO specification says of its namesake.
//!
//! An operation holds all that its shape rule needs beside its operands' types. Bodies are closed: they see only
//! their parameters.

use std::sync::Arc;

use super::{ArrayType, Body, Dims, Effect, ElementType, Extended, FusionKind, Idiom, Literal, Matmul, RuntimeCall};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A dense array. A splat is the broadcast of a scalar.
    Constant(Literal),
    Iota {
        ty: ArrayType,
        dimension: usize,
    },

    // Elementwise. All operands have one shape.
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// IEEE comparison on floats. The total order is a comparison of integer keys.
    Compare(Comparison),
    /// `(pred, on_true, on_false)`.
    Select,
    /// `a * b + c`, rounded once.
    Fma,
    Convert(ElementType),
    /// Between types of different widths, the narrower side has one more dimension.
    Bitcast(ElementType),

    // Data movement.
    /// Operand dimension `d` becomes dimension `dimensions[d]`, and may grow there from size 1.
    Broadcast {
        shape: Dims,
        dimensions: Dims,
    },
    Reshape(Dims),
    /// Result dimension `d` is operand dimension `permutation[d]`.
    Transpose(Dims),
    Slice(Vec<SliceDim>),
    Reverse(Dims),
    /// `(operand, scalar)`.
    Pad(Vec<PadDim>),
    Concatenate(usize),
    /// `(operand, starts...)`, with the slice's sizes.
    DynamicSlice(Dims),
    /// `(operand, update, starts...)`.
    DynamicUpdateSlice,
    /// `(operand, indices)`.
    Gather {
        dims: Arc<IndexingDims>,
        slice_sizes: Dims,
    },
    /// Every window of the operand, without padding: `result[o..., w...] = operand[o * stride + w * dilation]`.
    /// No text has it: convolutions and pooling become contractions and reductions of it.
    Windows(Vec<Sliding>),
    /// The identity on all operands, which no rewrite looks through. Its operands are computed into memory.
    Barrier,

    /// `(inputs..., initial scalars...)`. The body takes `(accumulators..., elements...)`.
    Reduce {
        dimensions: Dims,
        body: Body,
    },
    /// Operands and body as for `Reduce`.
    ReduceWindow {
        window: Vec<WindowDim>,
        body: Body,
    },
    /// The inclusive running combination along a dimension, under an associative and commutative operation.
    /// No text has it: exporters write it as a `ReduceWindow`.
    Cumulative {
        op: BinaryOp,
        dimension: usize,
        reverse: bool,
    },
    /// `(operand, source, initial scalar)`.
    SelectAndScatter {
        window: Vec<WindowDim>,
        select: Body,
        scatter: Body,
    },
    /// `(inputs..., indices, updates...)`. The body takes `(current values..., updates...)`.
    /// As in XLA, and unlike the specification, a window that lies partly outside is dropped whole.
    Scatter {
        dims: Arc<IndexingDims>,
        body: Body,
    },
    /// Always stable. The comparator takes `(left 0, right 0, left 1, right 1, ...)`.
    Sort {
        dimension: usize,
        comparator: Body,
    },
    /// Values and s32 positions along the last dimension, in the total order, the lower position first among equals.
    TopK {
        k: usize,
        largest: bool,
    },
    /// The operands are converted to `element`, the result's type, before they are multiplied.
    Dot {
        dims: Arc<DotDims>,
        element: ElementType,
    },
    /// `(input, kernel)`, converted as for `Dot`.
    Convolution {
        dims: Arc<ConvolutionDims>,
        element: ElementType,
    },

    // What late passes choose. No text has these: they print as their definitions.
    /// A dot with its plan: the register tile, and how its operands are stored.
    Matmul(Arc<Matmul>),
    Idiom(Idiom),
    /// Independent tasks, whose results are stacked. The body takes `(s32 number, operands...)`, and runs on one thread
    /// with the stack for its arena. It may loop, so the tasks' work can be known only while running.
    ForEach {
        count: usize,
        body: Body,
    },

    // Control flow.
    While {
        condition: Body,
        body: Body,
    },
    /// `(s32 index, arguments...)`. Every branch takes all arguments. An index out of range picks the last.
    Case(Vec<Body>),
    Call(Body),
    /// A call that runs as one kernel.
    Fusion {
        kind: FusionKind,
        body: Body,
    },
    RuntimeCall(Arc<RuntimeCall>),
    /// A call out of the program, with the types that its results are held as.
    Effect {
        effect: Arc<Effect>,
        results: Vec<ArrayType>,
    },

    /// An operation outside the core, which an expander removes.
    Extended(Extended),
}

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its spelling in HLO text.
            pub fn name(self) -> &'static str { match self { $(Self::$variant => $text,)* } }
        }
    };
}

pub(super) use named;

named! {
    UnaryOp {
        Abs "abs",
        Negate "negate",
        Sign "sign",
        Not "not",
        Popcount "popcnt",
        CountLeadingZeros "count-leading-zeros",
        Ceil "ceil",
        Floor "floor",
        RoundAway "round-nearest-afz",
        RoundEven "round-nearest-even",
        IsFinite "is-finite",
        Sqrt "sqrt",
        Rsqrt "rsqrt",
        Cbrt "cbrt",
        Exp "exponential",
        Exp2 "exp2",
        Expm1 "exponential-minus-one",
        Log "log",
        Log2 "log2",
        Log1p "log-plus-one",
        Logistic "logistic",
        Sin "sine",
        Cos "cosine",
        Tan "tan",
        Tanh "tanh",
        Erf "erf",
        Erfc "erfc",
    }
}

named! {
    BinaryOp {
        Add "add",
        Subtract "subtract",
        Multiply "multiply",
        MultiplyHigh "mulhi",
        Divide "divide",
        Remainder "remainder",
        Maximum "maximum",
        Minimum "minimum",
        And "and",
        Or "or",
        Xor "xor",
        ShiftLeft "shift-left",
        ShiftRightArithmetic "shift-right-arithmetic",
        ShiftRightLogical "shift-right-logical",
        Power "power",
        Atan2 "atan2",
    }
}

named! {
    Comparison {
        Eq "EQ",
        Ne "NE",
        Lt "LT",
        Le "LE",
        Gt "GT",
        Ge "GE",
    }
}

impl BinaryOp {
    /// Whether a reduction with it may take its elements in any order.
    pub fn is_reorderable(self) -> bool {
        matches!(self, Self::Add | Self::Multiply | Self::Maximum | Self::Minimum | Self::And | Self::Or | Self::Xor)
    }

    /// The bits of the value that changes nothing, for a reorderable operation on a core type.
    pub fn identity(self, element: ElementType) -> Option<u64> {
        let ones = u64::MAX >> (64 - element.bits().min(64));
        let number = |x: f64| Literal::from_f64(ArrayType::scalar(element), [x]).bits(0);
        Some(match self {
            _ if !element.is_core() => return None,
            Self::Add | Self::Or | Self::Xor => number(-0.0),
            Self::Multiply => number(1.0),
            Self::And => ones,
            Self::Maximum if element.is_float() => number(f64::NEG_INFINITY),
            Self::Minimum if element.is_float() => number(f64::INFINITY),
            Self::Maximum if element.is_signed() => ones ^ (ones >> 1),
            Self::Minimum if element.is_signed() => ones >> 1,
            Self::Maximum => 0,
            Self::Minimum => ones,
            _ => return None,
        })
    }
}

impl Comparison {
    /// The comparison that gives the same answer with its operands exchanged.
    pub fn swapped(self) -> Self {
        match self {
            Self::Eq | Self::Ne => self,
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

/// Negative edges cut elements off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PadDim {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// How a window moves along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sliding {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
}

/// One dimension of a window over a padded array. `pad.interior` is the base dilation less one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub sliding: Sliding,
    pub pad: PadDim,
}

impl Sliding {
    /// A window of one element, at every position.
    pub const UNIT: Self = Self { size: 1, stride: 1, dilation: 1 };
}

/// The dimension numbers that gather and scatter share. "Window side" is a gather's result or a scatter's updates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexingDims {
    /// The window side's dimensions that run along a window (`offset_dims`, `update_window_dims`).
    pub window: Dims,
    /// The operand's dimensions that a window lacks (`collapsed_slice_dims`, `inserted_window_dims`).
    pub collapsed: Dims,
    /// The operand's dimension for each component of an index (`start_index_map`, `scatter_dims_to_operand_dims`).
    pub index_map: Dims,
    pub operand_batching: Dims,
    pub indices_batching: Dims,
    /// The indices' dimension that holds the components. Their rank stands for a trailing dimension of size 1.
    pub index_vector: usize,
    /// Whether the program says that the indices are sorted. No result depends on that being true.
    pub is_sorted: bool,
}

impl IndexingDims {
    /// The operand's dimensions that `window` runs along.
    pub fn operand_window(&self, operand_rank: usize) -> Dims {
        super::other_dims(operand_rank, &[&self.collapsed[..], &self.operand_batching].concat())
    }
}

/// One side of a dot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotSide {
    pub batch: Dims,
    pub contracting: Dims,
}

impl DotSide {
    pub fn new(batch: &[usize], contracting: &[usize]) -> Self {
        Self { batch: batch.into(), contracting: contracting.into() }
    }

    /// The dimensions that only this side has.
    pub fn free(&self, rank: usize) -> Dims {
        super::other_dims(rank, &[&self.batch[..], &self.contracting].concat())
    }
}

/// The result has the batch dimensions, then the left side's free ones, then the right side's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotDims {
    pub lhs: DotSide,
    pub rhs: DotSide,
}

/// Where one array of a convolution has its dimensions. A kernel's `batch` is its output feature.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvolutionLayout {
    pub batch: usize,
    pub feature: usize,
    pub spatial: Dims,
}

impl ConvolutionLayout {
    /// A kernel's dimensions as spatial, input feature, output feature.
    pub fn features_last(&self) -> Dims {
        self.spatial.iter().copied().chain([self.feature, self.batch]).collect()
    }

    /// Its dimensions as batch, spatial, feature.
    pub fn channels_last(&self) -> Dims {
        [self.batch].into_iter().chain(self.spatial.iter().copied()).chain([self.feature]).collect()
    }
}

/// Window reversal is a `Reverse` of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvolutionDims {
    pub input: ConvolutionLayout,
    pub kernel: ConvolutionLayout,
    pub output: ConvolutionLayout,
    /// One for each spatial dimension. Its sizes are the kernel's.
    pub window: Vec<WindowDim>,
    pub feature_groups: usize,
    pub batch_groups: usize,
    /// Whether it asks for `HIGH` or `HIGHEST` precision, which rules out Winograd's algorithm.
    pub is_precise: bool,
}

impl Op {
    /// Whether each element of the result comes from the operands' elements at the same index alone.
    /// That leaves out `Bitcast`, of which it is true only between types of one width.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Compare(_)
                | Self::Select
                | Self::Fma
                | Self::Convert(_)
                | Self::Idiom(_)
        )
    }

    /// The functions that it holds.
    pub fn bodies(&self) -> Vec<Body> {
        match self {
            Self::Reduce { body, .. }
            | Self::ReduceWindow { body, .. }
            | Self::Scatter { body, .. }
            | Self::Sort { comparator: body, .. }
            | Self::Call(body)
            | Self::ForEach { body, .. }
            | Self::Fusion { body, .. } => vec![body.clone()],
            Self::SelectAndScatter { select, scatter, .. } => vec![select.clone(), scatter.clone()],
            Self::While { condition, body } => vec![condition.clone(), body.clone()],
            Self::Case(branches) => branches.clone(),
            _ => Vec::new(),
        }
    }

    /// As [`Self::bodies`], in the same order.
    pub fn bodies_mut(&mut self) -> Vec<&mut Body> {
        match self {
            Self::Reduce { body, .. }
            | Self::ReduceWindow { body, .. }
            | Self::Scatter { body, .. }
            | Self::Sort { comparator: body, .. }
            | Self::Call(body)
            | Self::ForEach { body, .. }
            | Self::Fusion { body, .. } => vec![body],
            Self::SelectAndScatter { select, scatter, .. } => vec![select, scatter],
            Self::While { condition, body } => vec![condition, body],
            Self::Case(branches) => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Its opcode in HLO text.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(_) => "compare",
            Self::Select => "select",
            Self::Fma => "fma",
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast-convert",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Slice(_) => "slice",
            Self::Reverse(_) => "reverse",
            Self::Pad(_) => "pad",
            Self::Concatenate(_) => "concatenate",
            Self::DynamicSlice(_) => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Gather { .. } => "gather",
            Self::Windows(_) => "windows",
            Self::Barrier => "opt-barrier",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::Cumulative { .. } => "cumulative",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Scatter { .. } => "scatter",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Dot { .. } => "dot",
            Self::Convolution { .. } => "convolution",
            Self::Matmul(_) => "dot",
            Self::Idiom(idiom) => idiom.name(),
            Self::ForEach { .. } => "for-each",
            Self::While { .. } => "while",
            Self::Case(_) => "conditional",
            Self::Call(_) => "call",
            Self::Fusion { .. } => "fusion",
            Self::RuntimeCall(_) => "custom-call",
            Self::Effect { effect, .. } => effect.recipient.opcode(),
            Self::Extended(extended) => extended.name(),
        }
    }
}
