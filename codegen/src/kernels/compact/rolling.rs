//! Chains of layers that run a few rows at a time.
