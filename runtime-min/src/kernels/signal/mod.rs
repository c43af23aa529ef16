//! The steps of an audio front end.
