//! Weights that are no Rust constant: those that the assembler reads, and those that the program
//! passes.

use crate::Error;
use crate::memory::DoubleWord;

/// Tells weights apart. It guards against mistakes, and not against forgery.
///
/// The loop is plain, since the macro runs it unoptimized over whole models.
pub fn checksum(bytes: &[u8]) -> u64 {
    /// Large and odd, so that a multiplication spreads bits and loses none.
    const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 8];
    for (to, &byte) in last.iter_mut().zip(rest) {
        *to = byte;
    }
    let mut state = (bytes.len() as u64).wrapping_mul(SPREAD) ^ u64::from_le_bytes(last);
    let mut index = 0;
    while index < words.len() {
        let spread = u64::from_le_bytes(words[index]).wrapping_mul(SPREAD);
        state = (state ^ spread ^ (spread >> 29)).wrapping_mul(SPREAD);
        state ^= state >> 32;
        index += 1;
    }
    state
}

/// Checks the bytes that a program passes against what its code was compiled with.
pub fn check_weights(bytes: &[u8], len: usize, expected_checksum: u64) -> Result<(), Error> {
    if bytes.len() != len {
        return Err(Error::WeightsLength {
            expected: len,
            found: bytes.len(),
        });
    }
    if !bytes.as_ptr().cast::<DoubleWord>().is_aligned() {
        return Err(Error::MisalignedWeights);
    }
    if checksum(bytes) != expected_checksum {
        return Err(Error::WrongWeights);
    }
    Ok(())
}

/// Defines `static $name: [u8; $len]` as the contents of some files, which rustc never reads. Each
/// path is escaped for the assembler.
///
/// The name tells the contents apart, so definitions of one name merge: within a unit of code by
/// `.ifndef`, and between units in the linker.
#[doc(hidden)]
#[macro_export]
macro_rules! __link_weights {
    ($name:ident: $len:literal = $($path:expr),+) => {
        ::core::arch::global_asm!(
            ".ifndef {symbol}",
            $crate::__mergeable_section!(),
            ".balign 64",
            "{symbol}:",
            "2:",
            $(::core::concat!(".incbin \"", $path, "\""),)+
            // `.org` cannot move back, so one of these fails unless the length is right. An `.if`
            // would not know it yet.
            "3:",
            ::core::concat!(".org 3b + (3b - 2b - ", $len, ") /* a file of weights is cut short */"),
            ::core::concat!(".org 2b + ", $len, " /* a file of weights is too long */"),
            ".popsection",
            ".endif",
            symbol = sym $name,
        );
        // SAFETY: the assembly above defines this many read-only bytes.
        unsafe extern "C" {
            safe static $name: [u8; $len];
        }
    };
}

pub use crate::__link_weights as link_weights;

/// Puts a static into a section. It is a macro because generated code holds no `unsafe`.
#[doc(hidden)]
#[macro_export]
macro_rules! __in_section {
    ($section:literal, $item:item) => {
        // SAFETY: the user named this section for read-only data.
        #[unsafe(link_section = $section)]
        $item
    };
}

pub use crate::__in_section as in_section;

/// Starts a read-only section of Mach-O, of which the linker keeps one for each `{symbol}`.
#[cfg(target_vendor = "apple")]
#[doc(hidden)]
#[macro_export]
macro_rules! __mergeable_section {
    () => {
        ".pushsection __TEXT,__const
        .private_extern {symbol}
        .weak_definition {symbol}"
    };
}

/// The same for COFF.
#[cfg(any(windows, target_os = "uefi", target_os = "cygwin"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __mergeable_section {
    () => {
        ".pushsection .rdata,\"dr\",discard,{symbol}
        .globl {symbol}"
    };
}

/// The same for ELF.
#[cfg(not(any(
    target_vendor = "apple",
    windows,
    target_os = "uefi",
    target_os = "cygwin"
)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __mergeable_section {
    () => {
        ".pushsection .rodata.{symbol},\"aG\",%progbits,{symbol},comdat
        .weak {symbol}
        .hidden {symbol}"
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flipping_one_or_two_bits_changes_the_checksum() {
        const LEN: usize = 27;

        let flipped = |mut bytes: [u8; LEN], bit: usize| {
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        };
        let original = [0; LEN];
        for first in 0..8 * LEN {
            let once = flipped(original, first);
            assert_ne!(checksum(&once), checksum(&original), "{first}");
            for second in 0..first {
                let twice = flipped(once, second);
                assert_ne!(checksum(&twice), checksum(&original), "{first}, {second}");
            }
        }
    }
}
