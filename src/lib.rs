//! An ahead-of-time compiler for HLO and StableHLO.
