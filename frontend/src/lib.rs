//! Internal to hlolift: the graph, its parsers and its printer.
