//! Bitcasts between widths become shifts. The pieces of a wide element lie least significant first.

use hlolift_frontend::{BinaryOp, ElementType, Term};

fn unsigned(element: ElementType) -> ElementType {
    if element == ElementType::Pred { element } else { ElementType::integer(false, element.bits()) }
}

pub fn regroup(x: Term<'_>, to: ElementType) -> Term<'_> {
    let from = x.element();
    let (bits, mut shape) = (x.bitcast(unsigned(from)), x.shape());
    if from.bits() > to.bits() {
        let kept: Vec<_> = (0..shape.len()).collect();
        shape.push(from.bits() / to.bits());
        let shifts = x.builder.iota(bits.element(), &shape, kept.len()) * to.bits() as i64;
        let pieces = (bits.broadcast(&shape, &kept) >> shifts) & ((1i64 << to.bits()) - 1);
        pieces.convert(unsigned(to)).bitcast(to)
    } else {
        let shifts = x.builder.iota(unsigned(to), &shape, shape.len() - 1) * from.bits() as i64;
        (bits.convert(unsigned(to)) << shifts).reduce(BinaryOp::Or, &[shape.len() - 1]).bitcast(to)
    }
}
