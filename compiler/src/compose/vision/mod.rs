//! Operators over spatial axes that no kernel takes whole.
