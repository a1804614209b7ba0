//! A whole program: its entry function, and what its caller sees of it.

use super::{ArrayType, Body, Devices, Literal};

#[derive(Clone, Debug)]
pub struct Module {
    pub name: String,
    pub entry: Body,
    /// One for each parameter of `entry`.
    pub parameters: Vec<Parameter>,
    /// The results as the caller sees them. Expanders may give `entry` other types of the same bytes.
    pub results: Vec<ArrayType>,
    /// For each result that holds the size of a bounded dimension of the array before it, that dimension.
    pub result_sizes: Vec<Option<usize>>,
    /// For each result, the exporter's name for it, such as `result.qpos`. A size has that of its array.
    pub result_names: Vec<Option<String>>,
    /// Which of the text's own arguments, and which of its results, are tokens. The function has none.
    pub token_arguments: Vec<usize>,
    pub token_results: Vec<usize>,
    /// Whether the last parameter is not the text's, but the u64 seed of its unseeded random numbers.
    pub is_seeded: bool,
    /// `None` for a program that runs on one.
    pub devices: Option<Devices>,
    /// How many devices its annotations are for, if it is not split over them.
    pub ignored_devices: Option<usize>,
}

impl Module {
    /// The `frontend_attributes` of the seed in printed text.
    pub(crate) const SEED_MARK: &str = "{hlolift_seed=\"true\"}";

    /// The key of a result's name among the module's `frontend_attributes` in printed text.
    pub(crate) fn name_key(result: usize) -> String {
        format!("hlolift_result_{result}")
    }
}

#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its position in the flattened parameters of the text. Binding other parameters does not change it.
    pub number: usize,
    pub name: Option<String>,
    /// Its type as the caller sees it.
    pub ty: ArrayType,
    pub donation: Donation,
    /// Set if it holds the size of this bounded dimension of the array before it, whose number and name it shares.
    pub size_of: Option<usize>,
    /// Whether it is no argument of the exported function, but a constant that JAX has hoisted out of it.
    pub is_hoisted: bool,
    /// What it holds before the first step, if it is state and that is not zero.
    pub initial: Option<Literal>,
}

/// Whether the caller may pass one buffer for a parameter and a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Donation {
    #[default]
    None,
    /// Offered to any result of its size.
    Donor,
    /// May share its buffer with this result.
    Result(usize),
}
