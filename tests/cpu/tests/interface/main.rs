//! What a user gives to nnbake and gets from it. Nothing here limits the instruction set, so two
//! runs of a model give the same bits.

mod extensions;
mod firmware;
mod importer;
mod labels;
mod loops;
mod measured;
mod module;
mod noise;
mod onnx;
mod ports;
mod project;
mod projects;
mod ranges;
mod state;
mod weights;
mod winograd;
