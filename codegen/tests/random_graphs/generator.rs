//! Seeded random programs over the whole core.
//!
//! Floats stay small whole numbers, so that every order of summing gives the same result and comparison can be exact.

use std::sync::Arc;

use fastrand::Rng;
use hlolift_frontend::ElementType::*;
use hlolift_frontend::*;

const ELEMENTS: &[ElementType] = &[F32, F32, F32, F32, F64, S32, S32, S64, U8, S8, S16, U16, U32, U64];
/// For kernels whose lanes have 8 or 16 bits.
const NARROW: [&[ElementType]; 3] = [&[U8, S8], &[U16, S16], &[U8, S8, U16, S16]];
const LENGTHS: &[usize] = &[1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33, 40, 64, 100, 130];

pub struct Generator<'b, 'r> {
    builder: &'b Builder,
    rng: &'r mut Rng,
    pool: Vec<Term<'b>>,
    /// The most elements in an array.
    limit: usize,
    /// How much deeper control flow may nest.
    depth: usize,
    elements: &'static [ElementType],
}

pub fn literal(rng: &mut Rng, ty: ArrayType) -> Literal {
    let low = if ty.element.is_unsigned() { 0 } else { -6 };
    Literal::from_f64(ty.clone(), (0..ty.count()).map(|_| f64::from(rng.i32(low..7))))
}

/// Any value of its type in each element, and often one at an end of the range.
pub fn full_range_literal(rng: &mut Rng, ty: ArrayType) -> Literal {
    let byte = |_| if rng.bool() { rng.u8(..) } else { [0, 0, 1, 0x7f, 0x80, 0xff][rng.usize(..6)] };
    Literal::new(ty.clone(), (0..ty.bytes()).map(byte).collect::<Vec<u8>>())
}

fn shape(rng: &mut Rng, rank: usize, limit: usize) -> Dims {
    let mut shape = Dims::new();
    for _ in 0..rank {
        let length = LENGTHS[rng.usize(..LENGTHS.len())].min(limit / shape.iter().product::<usize>());
        shape.insert(rng.usize(..=shape.len()), length.max(1));
    }
    shape
}

fn array_type(rng: &mut Rng, limit: usize) -> ArrayType {
    let rank = rng.usize(0..4);
    ArrayType { element: ELEMENTS[rng.usize(..ELEMENTS.len())], shape: shape(rng, rank, limit) }
}

/// A function with a few parameters and results.
pub fn program(rng: &mut Rng) -> Body {
    let limit = [12, 60, 600, 4000, 40_000][rng.usize(..5)];
    let parameters: Vec<_> = (0..rng.usize(1..4)).map(|_| array_type(rng, limit)).collect();
    Builder::function("main", &parameters, |builder, parameters| {
        let mut generator = Generator { builder, rng, pool: parameters.to_vec(), limit, depth: 2, elements: ELEMENTS };
        generator.grow(12);
        let last = generator.pool[generator.pool.len() - 1];
        (0..generator.rng.usize(0..3)).map(|_| generator.any()).chain([last]).collect()
    })
}

/// A function of integers of 8 and 16 bits, with more kinds of arithmetic on them.
pub fn narrow(rng: &mut Rng) -> Body {
    let (limit, elements) = ([300, 2000, 12_000][rng.usize(..3)], NARROW[rng.usize(..3)]);
    let rank = rng.usize(1..4);
    let mut sizes = shape(rng, rank - 1, limit / 40);
    sizes.insert(rng.usize(..rank), rng.usize(9..=300.min(limit / sizes.iter().product::<usize>())));
    let parameters = [(); 2].map(|()| ArrayType::new(elements[rng.usize(..elements.len())], &sizes));
    Builder::function("main", &parameters, |builder, parameters| {
        let mut generator = Generator { builder, rng, pool: parameters.to_vec(), limit, depth: 1, elements };
        for _ in 0..generator.rng.usize(1..5) {
            let result = generator.integer_step();
            generator.pool.push(result);
            generator.grow(2);
        }
        let last = generator.pool[generator.pool.len() - 1];
        vec![generator.any(), last, generator.condition(last)]
    })
}

/// One loop over a state of a few small arrays.
pub fn looping(rng: &mut Rng) -> Body {
    let limit = [6, 16, 40, 200][rng.usize(..4)];
    let types: Vec<_> = (0..rng.usize(1..5)).map(|_| array_type(rng, limit)).collect();
    Builder::function("main", &types, |builder, parameters| {
        let mut generator = Generator { builder, rng, pool: parameters.to_vec(), limit, depth: 2, elements: ELEMENTS };
        let steps = [(); 3].map(|()| generator.transformer(&types));
        let step = Builder::function("steps", &types, |b, x| {
            steps.iter().fold(x.to_vec(), |x, step| b.inline(step, &x).to_vec())
        });
        generator.repeat(&step, parameters)
    })
}

fn bounded(x: Term<'_>) -> Term<'_> {
    if x.element().is_float() { x.max(-7.0).min(7.0) } else { x }
}

impl<'b> Generator<'b, '_> {
    fn grow(&mut self, most: usize) {
        for _ in 0..self.rng.usize(1..=most) {
            let results = self.step();
            self.pool.extend(results.into_iter().filter(|result| (1..=4 * self.limit).contains(&result.count())));
        }
    }

    /// Mostly a recent value, so that chains form.
    fn any(&mut self) -> Term<'b> {
        let back = self.rng.usize(..self.pool.len()).min(self.rng.usize(..self.pool.len())).min(self.rng.usize(..6));
        self.pool[self.pool.len() - 1 - back]
    }

    fn subset(&mut self, rank: usize) -> Dims {
        (0..rank).filter(|_| self.rng.bool()).collect()
    }

    fn permutation(&mut self, rank: usize) -> Dims {
        let mut permutation: Dims = (0..rank).collect();
        self.rng.shuffle(&mut permutation);
        permutation
    }

    /// A value of this type, made from the pool's.
    fn fitted(&mut self, element: ElementType, shape: &[usize]) -> Term<'b> {
        let alike: Vec<Term> = self.pool.iter().copied().filter(|term| term.shape()[..] == *shape).collect();
        let (ty, x) = (ArrayType::new(element, shape), self.any());
        let fitted = match self.rng.usize(..8) {
            0..5 if !alike.is_empty() => alike[self.rng.usize(..alike.len())],
            0 | 1 | 5 => self.builder.constant(literal(self.rng, ty)),
            2 | 6 if !shape.is_empty() => {
                let dimensions = self.subset(shape.len());
                self.fitted(element, &pick(shape, &dimensions)).broadcast(shape, &dimensions)
            }
            3 if !shape.is_empty() => self.builder.iota(S32, shape, self.rng.usize(..shape.len())) % 7i64,
            _ => {
                let copies = ty.count().div_ceil(x.count());
                let repeated = x.reshape(&[x.count()]).broadcast(&[copies, x.count()], &[1]);
                repeated.reshape(&[copies * x.count()]).slice_along(0, 0..ty.count(), 1).reshape(shape)
            }
        };
        bounded(fitted.convert(element))
    }

    fn like(&mut self, x: Term<'b>) -> Term<'b> {
        self.fitted(x.element(), &x.shape())
    }

    fn starts(&mut self, rank: usize) -> Vec<Term<'b>> {
        let element = [S32, S64, U8, U64][self.rng.usize(..4)];
        (0..rank).map(|_| self.fitted(element, &[])).collect()
    }

    fn part(&mut self, shape: &[usize]) -> Dims {
        shape.iter().map(|&length| if self.rng.bool() { length } else { self.rng.usize(1..=length) }).collect()
    }

    fn reorderable(&mut self, element: ElementType) -> BinaryOp {
        let ops =
            [BinaryOp::Add, BinaryOp::Add, BinaryOp::Maximum, BinaryOp::Minimum, BinaryOp::Xor, BinaryOp::Multiply];
        ops[self.rng.usize(..if element.is_float() { 4 } else { 6 })]
    }

    fn window(&mut self, length: usize) -> WindowDim {
        let mut rarely = |most: usize| if self.rng.usize(..3) == 0 { self.rng.usize(..=most) } else { 0 };
        let (size, stride, dilation) = (1 + rarely(2).min(length - 1), 1 + rarely(2), 1 + rarely(1));
        let pad = PadDim { low: rarely(2) as i64 - rarely(1) as i64, high: rarely(2) as i64, interior: rarely(1) };
        WindowDim { sliding: Sliding { size, stride, dilation }, pad }
    }

    fn step(&mut self) -> Vec<Term<'b>> {
        let x = self.any();
        let (builder, element, shape, rank) = (self.builder, x.element(), x.shape(), x.rank());
        let d = self.rng.usize(..rank.max(1));
        let single = match self.rng.usize(..30) {
            0 | 1 => bounded(x + self.like(x)),
            2 => bounded(x * self.like(x) - self.like(x)),
            3 => x.compare(Comparison::ALL[self.rng.usize(..6)], self.like(x)).select(self.like(x), x),
            4 => bounded(x.convert(self.elements[self.rng.usize(..self.elements.len())])),
            5 if element.is_float() => x.abs().sqrt().floor(),
            5 => x / self.like(x),
            6 => x.transpose(&self.permutation(rank)),
            7 => x.reshape(&pick(&shape, &self.permutation(rank))),
            8 => x.reverse(&self.subset(rank)),
            9 => {
                let mut grown = shape.clone();
                grown.insert(d, self.rng.usize(1..6));
                x.broadcast(&grown, &other_dims(rank + 1, &[d]))
            }
            10 => {
                let slice = |&length: &usize| {
                    let start = self.rng.usize(..length) / 2;
                    SliceDim {
                        start,
                        limit: length - self.rng.usize(..length - start) / 2,
                        stride: 1 + self.rng.usize(..5) / 3,
                    }
                };
                x.slice(&shape.iter().map(slice).collect::<Vec<_>>())
            }
            11 => x.pad(
                self.fitted(element, &[]),
                &shape.iter().map(|&length| self.window(length).pad).collect::<Vec<_>>(),
            ),
            12 if rank > 0 => {
                let mut other = shape.clone();
                other[d] = self.rng.usize(1..10);
                let parts: Vec<Term> =
                    (0..self.rng.usize(1..6)).map(|_| self.fitted(element, &other)).chain([x]).collect();
                builder.concatenate(&parts, d)
            }
            13 => x.dynamic_slice(&self.starts(rank), &self.part(&shape)),
            14 | 15 => {
                let part = self.part(&shape);
                x.dynamic_update_slice(self.fitted(element, &part), &self.starts(rank))
            }
            16 | 17 => bounded(x.reduce(self.reorderable(element), &self.subset(rank))),
            18 if rank > 0 => {
                // A row's statistic, taken from the row again, as in softmax.
                let statistic = bounded(x.reduce(self.reorderable(element), &[rank - 1]));
                bounded(x - statistic.broadcast(&shape, &other_dims(rank, &[rank - 1])))
            }
            19 if rank > 0 => return self.argmax(x, d),
            20 | 21 => self.dot(x),
            22 if rank > 0 => return self.index(x),
            23 if rank > 0 && x.count() <= 4000 => return self.pool_windows(x, d),
            24 if rank > 0 && x.count() <= 4000 => return self.sort(x, d),
            25 => self.convolution(element),
            26..30 if self.depth > 0 => return self.control(),
            _ => -x,
        };
        vec![single]
    }

    /// Another array, or one constant in every element.
    fn operand(&mut self, x: Term<'b>) -> Term<'b> {
        let ty = ArrayType::scalar(x.element());
        match self.rng.usize(..4) {
            0 => self.builder.constant(full_range_literal(self.rng, ty)).splat(&x.shape()),
            1 => x.like(self.rng.i64(0..18)),
            _ => self.like(x),
        }
    }

    fn condition(&mut self, x: Term<'b>) -> Term<'b> {
        let element = self.elements[self.rng.usize(..self.elements.len())];
        let [a, b] = [x, self.fitted(element, &x.shape())]
            .map(|x| x.compare(Comparison::ALL[self.rng.usize(..6)], self.operand(x)));
        [a, a & !b, a | b, a ^ b, a.compare(Comparison::Lt, b)][self.rng.usize(..5)]
    }

    /// Arithmetic in a wide type on bytes and small constants, which may or may not need that type.
    fn widened(&mut self, x: Term<'b>, wide: ElementType, depth: usize) -> Term<'b> {
        use {BinaryOp::*, UnaryOp::*};
        if depth == 0 {
            let element = [U8, U8, S8][self.rng.usize(..3)];
            return self.fitted(element, &x.shape()).convert(wide);
        }
        let a = self.widened(x, wide, depth - 1);
        let other = match self.rng.usize(..3) {
            0 => self.widened(x, wide, 0),
            1 => a.like(self.rng.i64(-2..10)),
            _ => a.like(self.rng.i64(0..300)),
        };
        let shifts = [ShiftLeft, ShiftRightLogical, ShiftRightArithmetic];
        let ops = [&shifts[..], &[Add, Subtract, Multiply, Divide, Remainder, Maximum, Minimum, And, Or, Xor]].concat();
        match self.rng.usize(..8) {
            0 => a.unary([Abs, Sign, Not, Negate][self.rng.usize(..4)]),
            1 => a.lt(other).select(other, a.reverse(&self.subset(x.rank()))),
            _ => a.binary(ops[self.rng.usize(..ops.len())], other),
        }
    }

    fn integer_step(&mut self) -> Term<'b> {
        use {BinaryOp::*, UnaryOp::*};
        let x = self.any();
        match self.rng.usize(..10) {
            8 | 9 => {
                let wide = [S32, S32, U32, S64][self.rng.usize(..4)];
                let detour = self.widened(x, wide, 3);
                if self.rng.bool() { detour } else { detour.gt(self.widened(x, wide, 1)) }.convert(x.element())
            }
            0 => self.builder.apply(Op::Unary([Abs, Sign, Not, Popcount][self.rng.usize(..4)]), &[x]),
            1 => self.condition(x).select(self.operand(x), x),
            2 => {
                let (op, dimensions) = ([And, Or][self.rng.usize(..2)], self.subset(x.rank()));
                self.condition(x).reduce(op, &dimensions).convert(x.element())
            }
            _ => {
                let shifts = [ShiftLeft, ShiftRightLogical, ShiftRightArithmetic];
                let ops = [&shifts[..], &[Multiply, Divide, Remainder, Maximum, Minimum, And, Xor]].concat();
                self.builder.apply(Op::Binary(ops[self.rng.usize(..ops.len())]), &[x, self.operand(x)])
            }
        }
    }

    fn argmax(&mut self, x: Term<'b>, d: usize) -> Vec<Term<'b>> {
        let pair = [ArrayType::scalar(x.element()), ArrayType::scalar(S32)];
        let body = Builder::function("argmax", &[pair.clone(), pair].concat(), |_, p| {
            let wins = p[0].gt(p[2]) | p[0].is_nan();
            vec![wins.select(p[0], p[2]), (wins | (p[0].equals(p[2]) & p[1].lt(p[3]))).select(p[1], p[3])]
        });
        let builder = self.builder;
        let operands =
            [x, builder.iota(S32, &x.shape(), d), builder.scalar(x.element(), 0.0), builder.scalar(S32, 0.0)];
        builder.push(Op::Reduce { dimensions: [d][..].into(), body }, &operands).to_vec()
    }

    fn dot(&mut self, x: Term<'b>) -> Term<'b> {
        let order = self.permutation(x.rank());
        let (batch, rest) = order.split_at(self.rng.usize(..=x.rank()) / 2);
        let contracting = &rest[..self.rng.usize(..=rest.len()).max(1).min(rest.len())];
        let (shared, free) = (pick(&x.shape(), &[batch, contracting].concat()), self.rng.usize(..3));
        let rows = x.count() / pick(&x.shape(), contracting).iter().product::<usize>();
        let sizes = [shared, shape(self.rng, free, (4 * self.limit / rows).clamp(1, 400_000 / x.count() + 1))].concat();
        let order = self.permutation(sizes.len());
        let (other, places) = (self.fitted(x.element(), &pick(&sizes, &order)), inverse(&order));
        let side = DotSide::new(&places[..batch.len()], &places[batch.len()..][..contracting.len()]);
        bounded(x.dot(DotSide::new(batch, contracting), other, side))
    }

    /// A gather, and a scatter of other values to the same places.
    fn index(&mut self, x: Term<'b>) -> Vec<Term<'b>> {
        let (rank, mut sizes) = (x.rank(), self.part(&x.shape()));
        let (mut index_map, collapsed) = (self.permutation(rank), self.subset(rank));
        index_map.truncate(self.rng.usize(1..=rank));
        collapsed.iter().for_each(|&d| sizes[d] = 1);
        let count = self.rng.usize(1..20).min(self.limit / sizes.iter().product::<usize>() + 1);
        let index_type = [S32, S64, U8][self.rng.usize(..3)];
        let indices = self.fitted(index_type, &[count, index_map.len()]);
        let window_rank = rank - collapsed.len();
        let window = other_dims(window_rank + 1, &[self.rng.usize(..=window_rank)]);
        let dims = Arc::new(IndexingDims { window, collapsed, index_map, index_vector: 1, ..IndexingDims::default() });
        let gathered = self.builder.apply(Op::Gather { dims: dims.clone(), slice_sizes: sizes }, &[x, indices]);
        let scatter = Op::Scatter { dims, body: self.reorderable(x.element()).body(x.element()) };
        vec![gathered, bounded(self.builder.apply(scatter, &[x, indices, self.like(gathered)]))]
    }

    fn pool_windows(&mut self, x: Term<'b>, d: usize) -> Vec<Term<'b>> {
        let (builder, element, op) = (self.builder, x.element(), self.reorderable(x.element()));
        let mut window: Vec<WindowDim> = x.shape().iter().map(|&length| self.window(length)).collect();
        if self.rng.bool() && x.shape()[d] <= 40 {
            let (length, is_reversed) = (x.shape()[d], self.rng.bool());
            window.fill(WindowDim { sliding: Sliding::UNIT, pad: PadDim::default() });
            window[d].sliding.size = length;
            *if is_reversed { &mut window[d].pad.high } else { &mut window[d].pad.low } = length as i64 - 1;
        }
        let identity = builder.scalar_bits(element, op.identity(element).expect("a core type"));
        let pooled =
            bounded(builder.apply(Op::ReduceWindow { window: window.clone(), body: op.body(element) }, &[x, identity]));
        if pooled.count() == 0 || window.iter().any(|w| w.sliding.dilation > 1 || w.pad.interior > 0) {
            return vec![pooled];
        }
        let select = Builder::function("select", &vec![ArrayType::scalar(element); 2], |_, p| vec![p[0].ge(p[1])]);
        let gradient = Op::SelectAndScatter { window, select, scatter: BinaryOp::Add.body(element) };
        vec![pooled, bounded(builder.apply(gradient, &[x, self.like(pooled), builder.scalar(element, 0.0)]))]
    }

    fn sort(&mut self, x: Term<'b>, d: usize) -> Vec<Term<'b>> {
        if self.rng.bool() {
            // The total order tells the zeros apart, and the order of a sum decides which of them it gives.
            let x = if x.element().is_float() { x + 0.0 } else { x };
            let k = self.rng.usize(1..=x.shape()[x.rank() - 1]);
            return self.builder.push(Op::TopK { k, largest: self.rng.bool() }, &[x]).to_vec();
        }
        let (key, other) = (ArrayType::scalar(x.element()), ArrayType::scalar(S32));
        let comparison = [Comparison::Lt, Comparison::Gt][self.rng.usize(..2)];
        let comparator = Builder::function("less", &[key.clone(), key, other.clone(), other], |_, p| {
            vec![p[0].compare(comparison, p[1])]
        });
        self.builder.push(Op::Sort { dimension: d, comparator }, &[x, self.builder.iota(S32, &x.shape(), d)]).to_vec()
    }

    fn convolution(&mut self, element: ElementType) -> Term<'b> {
        let spatial = self.rng.usize(1..3);
        let image: Dims = (0..spatial).map(|_| self.rng.usize(1..14)).collect();
        let mut window: Vec<WindowDim> = image.iter().map(|&length| self.window(length)).collect();
        if self.rng.bool() {
            window.fill(WindowDim {
                sliding: Sliding { size: 3, ..Sliding::UNIT },
                pad: PadDim { low: 1, high: 1, interior: 0 },
            });
        }
        let (feature_groups, batch_groups) = [(1, 1), (1, 1), (2, 1), (9, 1), (1, 2)][self.rng.usize(..5)];
        let [batch, inputs, outputs] = [[1, 2, 1], [1, 3, 8], [1, 5, 19]].map(|choices| choices[self.rng.usize(..3)]);
        let taps: Dims = window.iter().map(|w| w.sliding.size).collect();
        let mut array = |batch: usize, spatial_sizes: &[usize], features: usize| {
            let order = self.permutation(spatial + 2);
            let places = inverse(&order);
            let layout = ConvolutionLayout {
                batch: places[0],
                spatial: places[1..=spatial].into(),
                feature: places[spatial + 1],
            };
            (self.fitted(element, &pick(&[&[batch], spatial_sizes, &[features]].concat(), &order)), layout)
        };
        let (x, input) = array(batch * batch_groups, &image, inputs * feature_groups);
        let (k, kernel) = array(outputs * feature_groups * batch_groups, &taps, inputs);
        let dims = ConvolutionDims {
            output: input.clone(),
            input,
            kernel,
            window,
            feature_groups,
            batch_groups,
            is_precise: false,
        };
        bounded(self.builder.apply(Op::Convolution { dims: Arc::new(dims), element }, &[x, k]))
    }

    /// A function from these types to the same, which may pass on, swap or recompute each.
    fn transformer(&mut self, types: &[ArrayType]) -> Body {
        Builder::function("step", types, |builder, parameters| {
            let mut inner = Generator {
                builder,
                rng: self.rng,
                pool: parameters.to_vec(),
                limit: self.limit,
                depth: self.depth - 1,
                elements: self.elements,
            };
            inner.grow(5);
            parameters.iter().map(|&parameter| inner.like(parameter)).collect()
        })
    }

    fn control(&mut self) -> Vec<Term<'b>> {
        let (builder, state) = (self.builder, (0..self.rng.usize(1..4)).map(|_| self.any()).collect::<Vec<_>>());
        let types: Vec<ArrayType> = state.iter().map(|term| term.ty()).collect();
        let step = self.transformer(&types);
        match self.rng.usize(..4) {
            0 => builder.push(Op::Call(step), &state).to_vec(),
            1 => builder
                .push(
                    Op::Case(vec![step, self.transformer(&types)]),
                    &[vec![self.fitted(S32, &[]) % 3i64], state].concat(),
                )
                .to_vec(),
            _ => self.repeat(&step, &state),
        }
    }

    /// A few trips are unrolled.
    fn repeat(&mut self, step: &Body, state: &[Term<'b>]) -> Vec<Term<'b>> {
        let types = [vec![ArrayType::scalar(S32)], step.types(step.parameters())].concat();
        let trips = [0i64, 1, 2, 3, 9, 10][self.rng.usize(..6)];
        let condition = Builder::function("more", &types, |_, p| vec![p[0].lt(trips)]);
        let body = Builder::function("trip", &types, |b, p| [&[p[0] + 1i64], &b.inline(step, &p[1..])[..]].concat());
        let initial = [&[self.builder.scalar(S32, 0.0)], state].concat();
        self.builder.push(Op::While { condition, body }, &initial)[1..].to_vec()
    }
}
