//! Generated code for whole models, on every instruction set that this CPU has.

mod allocation;
mod borders;
mod control;
mod floats;
mod moves;
mod random;
mod ranged;
mod recorded;
mod tied;

/// What the build script has compiled. A `compact` group is for a microcontroller's kernels.
mod compiled {
    macro_rules! groups {
        ($($group:ident),*) => {
            $(pub mod $group { include!(concat!(env!("OUT_DIR"), "/", stringify!($group), ".rs")); })*
        };
    }
    groups!(
        own,
        compact_own,
        corpus,
        random,
        compact_random,
        control,
        compact_control,
        tied,
        fixed,
        ranged,
        compact_ranged
    );
}
