//! Elementwise arithmetic with all its data movement pushed to the leaves, so that one index serves every node.
//!
//! `transpose(convert(w) * broadcast(s))` is `multiply(convert(w'), s')`, for views `w'` and `s'`. A pass can then build the
//! same arithmetic on a tile of each leaf, or on scalars.

use std::sync::Arc;

use hlolift_frontend::{Builder, IndexingDims, Literal, Op, Term, Terms};
use smallvec::SmallVec;

use crate::view::{Layout, View};

/// Past this many nodes the rest are leaves, which keeps a match cheap.
const MOST_NODES: usize = 96;

/// A node's position in its formula, which is after its operands'.
pub type NodeId = usize;

pub struct Node<'b> {
    /// Its value in the graph, as the formula's index reads it.
    pub view: View<'b>,
    /// Empty for a leaf.
    pub operands: SmallVec<[NodeId; 3]>,
}

pub struct Formula<'b> {
    pub nodes: Vec<Node<'b>>,
}

/// The table, if a term looks up one of its entries for each index.
pub fn looked_up(term: Term<'_>) -> Option<Literal> {
    let (Op::Gather { .. }, x) = term.producer()? else { return None };
    x[0].literal().filter(|table| table.ty().rank() == 1 && x[1].count() == term.count())
}

fn elementwise_operands(term: Term<'_>) -> Option<Terms<'_>> {
    match term.producer()? {
        (Op::Bitcast(_), x) => (x[0].shape() == term.shape()).then_some(x),
        (Op::Gather { .. }, x) => looked_up(term).map(|_| x[1..].into()),
        (op, x) => op.is_elementwise().then_some(x),
    }
}

impl<'b> Formula<'b> {
    /// A value for which `opens` does not hold is a leaf.
    pub fn new(root: Term<'b>, layout: Layout, opens: &dyn Fn(&View<'b>) -> bool) -> Self {
        let mut formula = Self { nodes: Vec::new() };
        formula.add(View::under(root, layout), opens, 0);
        formula
    }

    fn add(&mut self, view: View<'b>, opens: &dyn Fn(&View<'b>) -> bool, depth: usize) -> NodeId {
        if let Some(known) = self.nodes.iter().position(|node| node.view == view) {
            return known;
        }
        let terms = elementwise_operands(view.array).filter(|_| self.nodes.len() + depth < MOST_NODES && opens(&view));
        let under = |term| self.add(View::under(term, view.layout.clone()), opens, depth + 1);
        let operands = terms.into_iter().flatten().map(under).collect();
        self.nodes.push(Node { view, operands });
        self.nodes.len() - 1
    }

    pub fn root(&self) -> NodeId {
        self.nodes.len() - 1
    }

    pub fn view(&self, node: NodeId) -> &View<'b> {
        &self.nodes[node].view
    }

    /// Its operation and operands, unless it is a leaf.
    pub fn parts(&self, node: NodeId) -> Option<(Op, &[NodeId])> {
        let Node { view, operands } = &self.nodes[node];
        view.op().filter(|_| !operands.is_empty()).map(|op| (op, &operands[..]))
    }

    /// What a node converts, through any number of conversions.
    pub fn unconverted(&self, node: NodeId) -> NodeId {
        if let Some((Op::Convert(_), &[operand])) = self.parts(node) { self.unconverted(operand) } else { node }
    }

    /// A node and all that it is computed from, in order.
    pub fn under(&self, node: NodeId) -> Vec<NodeId> {
        let mut is_read = vec![false; node + 1];
        is_read[node] = true;
        for user in (0..=node).rev() {
            let is_live = is_read[user];
            self.nodes[user].operands.iter().for_each(|&operand| is_read[operand] |= is_live);
        }
        (0..=node).filter(|&i| is_read[i]).collect()
    }

    /// The leaves under a node, but for constant scalars.
    pub fn arrays(&self, node: NodeId) -> Vec<NodeId> {
        let is_array = |&i: &NodeId| self.nodes[i].operands.is_empty() && self.view(i).array.splat_literal().is_none();
        self.under(node).into_iter().filter(is_array).collect()
    }

    /// Builds a node from other values, of one shape, for some nodes under it. They must cover its [`Self::arrays`].
    pub fn build<'c>(&self, builder: &'c Builder, node: NodeId, given: &[(NodeId, Term<'c>)]) -> Term<'c> {
        let mut built = vec![None; self.nodes.len()];
        given.iter().for_each(|&(id, term)| built[id] = Some(term));
        self.build_node(builder, node, &given[0].1.shape(), &mut built)
    }

    fn build_node<'c>(
        &self,
        builder: &'c Builder,
        node: NodeId,
        shape: &[usize],
        built: &mut [Option<Term<'c>>],
    ) -> Term<'c> {
        if let Some(term) = built[node] {
            return term;
        }
        let (array, operands) = (self.view(node).array, &self.nodes[node].operands);
        let x: Terms = operands.iter().map(|&operand| self.build_node(builder, operand, shape, built)).collect();
        let term = match (self.parts(node), looked_up(array)) {
            (None, _) => builder.constant(array.splat_literal().expect("the arrays are given")).splat(shape),
            (Some(_), Some(table)) => {
                let (collapsed, index_map) = ([0][..].into(), [0][..].into());
                let dims = IndexingDims { collapsed, index_map, index_vector: shape.len(), ..IndexingDims::default() };
                let gather = Op::Gather { dims: Arc::new(dims), slice_sizes: [1][..].into() };
                builder.apply(gather, &[builder.constant(table), x[0]])
            }
            (Some((op, _)), None) => builder.apply(op, &x),
        };
        *built[node].insert(term)
    }
}
