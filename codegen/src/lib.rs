//! Internal to hlolift: planned graphs to machine code.
