//! Writes updates into a tensor, at indices that may arrive at run time.
