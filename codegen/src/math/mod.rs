//! Elementary functions.
use crate::emit::formula::Term;
use hlolift_frontend::{BinaryOp, UnaryOp};
pub(crate) fn unary(op: UnaryOp, _: Term<'_>) -> Term<'_> {
    todo!("{op:?}")
}
pub(crate) fn binary<'f>(op: BinaryOp, _: Term<'f>, _: Term<'f>) -> Term<'f> {
    todo!("{op:?}")
}
