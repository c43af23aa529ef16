//! Decides how weights get from the compiler into the binary, and names their files.
//!
//! rustc takes about 14 bytes of memory for each byte of a constant. So the assembler reads large
//! weights, and hands them to the linker.

use nnbake_runtime::support::checksum;

use crate::program::Program;

/// Fewer bytes than this cost rustc little, and work with any back end and build system.
const LARGE_BYTES: usize = 2 << 20;

/// The assembler needs a quarter less memory for several files than for one.
const MAX_PIECE_BYTES: usize = 32 << 20;

/// The environment variable in which a build script gives the folder, as [`assembler_text`].
pub const FOLDER_VARIABLE: &str = "NNBAKE_WEIGHTS_FOLDER";

/// The name of a file within its folder, and its contents.
pub type File<'a> = (String, &'a [u8]);

/// The files of one program.
#[derive(Clone)]
pub struct WeightFiles<'a> {
    pub folder: Folder<'a>,
    /// What each name starts with.
    pub prefix: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Folder<'a> {
    /// That of a build script, beside the code.
    OutDir,
    /// The `src` of a crate, beside the code.
    Source,
    /// The absolute path of the macro's cache.
    Cache(&'a str),
    /// The macro has no cache.
    Absent,
}

pub(crate) enum Storage<'a> {
    /// A byte string in the code.
    Literal,
    /// Through `include_bytes!`.
    Included(File<'a>),
    /// Through the assembler. Neither cargo nor rustc sees these files, so their names and that
    /// of the symbol change with their contents.
    Linked {
        symbol: String,
        pieces: Vec<File<'a>>,
    },
    /// Not in the binary.
    External(File<'a>),
}

impl WeightFiles<'_> {
    /// All that the program's code needs to find in the folder.
    pub fn contents<'p>(&self, program: &'p Program) -> Vec<File<'p>> {
        let mut files = Vec::new();
        for (suffix, bytes) in program.blobs() {
            match self.with_suffix(&suffix).storage(program, bytes) {
                Storage::Literal => {}
                Storage::Included(file) | Storage::External(file) => files.push(file),
                Storage::Linked { pieces, .. } => files.extend(pieces),
            }
        }
        files
    }

    pub(crate) fn with_suffix(&self, suffix: &str) -> Self {
        Self {
            folder: self.folder,
            prefix: format!("{}{suffix}", self.prefix),
        }
    }

    pub(crate) fn storage<'p>(&self, program: &Program, bytes: &'p [u8]) -> Storage<'p> {
        let file = (self.prefix.clone(), bytes);
        if program.has_external_weights {
            return Storage::External(file);
        }
        let is_large = bytes.len() >= LARGE_BYTES;
        match self.folder {
            Folder::Absent => Storage::Literal,
            Folder::Cache(_) if !is_large => Storage::Literal,
            _ if program.weights_section.is_some() => Storage::Included(file),
            _ if is_large && program.target.has_assembler() => self.linked(bytes),
            _ => Storage::Included(file),
        }
    }

    fn linked<'p>(&self, bytes: &'p [u8]) -> Storage<'p> {
        let checksum = checksum(bytes);
        let name = |index| format!("{}.{checksum:016x}.{index}{PIECE_SUFFIX}", self.prefix);
        Storage::Linked {
            symbol: format!("NNBAKE_WEIGHTS_{checksum:016X}"),
            pieces: (0..)
                .map(name)
                .zip(bytes.chunks(piece_bytes(bytes.len())))
                .collect(),
        }
    }
}

/// The assembler's output buffer starts at the size of one piece, and doubles as it fills. So the
/// number of pieces is a power of two, and each is a little over its share: the last doubling then
/// just holds them all.
fn piece_bytes(total: usize) -> usize {
    let pieces = total.div_ceil(MAX_PIECE_BYTES).next_power_of_two();
    total / pieces + total / 1024
}

const PIECE_SUFFIX: &str = ".piece";

/// Whether a file with this name is for the assembler.
pub fn is_piece(name: &str) -> bool {
    name.ends_with(PIECE_SUFFIX)
}

/// Escapes text for a string of the assembler, within a template of `global_asm!`.
pub fn assembler_text(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_ascii_control() || "\"\\{}".contains(character) {
            escaped += &format!("\\{:03o}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_end_its_string_or_start_a_placeholder() {
        let escaped = assembler_text("C:\\é \"{0}\"\n");
        assert_eq!(escaped, r"C:\134é \042\1730\175\042\012");
    }
}
