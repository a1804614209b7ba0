//! The type of a name in the text, with its tuples flattened.

use std::rc::Rc;

use crate::syntax::types::{Tensor, Type};
use crate::syntax::{MAX_NESTING, Parsed, invalid};

const MAX_INFERRED_NODES: usize = 1 << 12;

pub(super) struct Declared {
    pub tree: Type,
    pub leaves: Vec<Tensor>,
    pub elements: Vec<Rc<Declared>>,
    pub element_offsets: Vec<usize>,
    /// How many types it is made of, itself included, and how deeply they nest.
    nodes: usize,
    height: usize,
}

impl Declared {
    pub fn has_bounds(&self) -> bool {
        self.leaves.iter().any(|leaf| leaf.size_of.is_some())
    }

    /// The type of a tuple that the text builds without declaring it. Nothing else limits how that grows.
    pub fn tuple<'t>(elements: Vec<Rc<Self>>, at: &'t str) -> Parsed<'t, Rc<Self>> {
        let nodes = elements.iter().map(|element| element.nodes).sum::<usize>();
        if nodes > MAX_INFERRED_NODES || elements.iter().any(|element| element.height >= MAX_NESTING) {
            let limits = format!("{MAX_INFERRED_NODES} elements in all, or nest more than {MAX_NESTING} deep");
            return invalid(at, format!("a tuple without a shape cannot have more than {limits}"));
        }
        Ok(Self::with_elements(Type::Tuple(elements.iter().map(|element| element.tree.clone()).collect()), elements))
    }

    pub fn of(tree: Type) -> Rc<Self> {
        let elements = if let Type::Tuple(elements) = &tree {
            elements.iter().cloned().map(Self::of).collect()
        } else {
            Vec::new()
        };
        Self::with_elements(tree, elements)
    }

    fn with_elements(tree: Type, elements: Vec<Rc<Self>>) -> Rc<Self> {
        let nodes = elements.iter().map(|element| element.nodes).sum::<usize>() + 1;
        let height = elements.iter().map(|element| element.height + 1).max().unwrap_or(0);
        let (leaves, element_offsets) = (tree.leaves(), tree.element_offsets());
        Rc::new(Declared { tree, leaves, elements, element_offsets, nodes, height })
    }
}
