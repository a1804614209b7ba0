//! Sorts run along the rows of matrices, and `top_k` is a sort.

use hlolift_frontend::{ArrayType, Body, Builder, Comparison, ElementType, Op, Term, Terms, inverse, other_dims, pick};

pub fn along_rows<'b>(builder: &'b Builder, x: &[Term<'b>], dimension: usize, comparator: &Body) -> Terms<'b> {
    let shape = x[0].shape();
    let mut order = other_dims(shape.len(), &[dimension]);
    order.push(dimension);
    let matrix = [x[0].count() / shape[dimension], shape[dimension]];
    let rows: Terms = x.iter().map(|x| x.transpose(&order).reshape(&matrix)).collect();
    let sorted = builder.push(Op::Sort { dimension: 1, comparator: comparator.clone() }, &rows);
    sorted.iter().map(|x| x.reshape(&pick(&shape, &order)).transpose(&inverse(&order))).collect()
}

pub fn top_k(x: Term<'_>, k: usize, largest: bool) -> Terms<'_> {
    let (value, position) = (ArrayType::scalar(x.element()), ArrayType::scalar(ElementType::S32));
    let comparator = Builder::function("precedes", &[value.clone(), value, position.clone(), position], |_, p| {
        vec![
            p[0].total_order_key()
                .compare(if largest { Comparison::Gt } else { Comparison::Lt }, p[1].total_order_key()),
        ]
    });
    let last = x.rank() - 1;
    let sorted = along_rows(x.builder, &[x, x.builder.iota(ElementType::S32, &x.shape(), last)], last, &comparator);
    sorted.iter().map(|x| x.slice_along(last, 0..k, 1)).collect()
}
