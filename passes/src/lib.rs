//! Internal to hlolift: graph passes, the memory plan and the evaluator.
