//! Generated code for whole models, on every instruction set that this CPU has.

mod allocation;
mod borders;
mod floats;
mod random;
mod recorded;
