use std::fmt;
use std::path::Path;

/// Part of each error for a shape that only a run knows. An importer looks for it, to try another way.
pub(crate) const DEPENDS_ON_DATA: &str = "its shape depends on the data";

/// The end of the error for a layer that a model can only do without.
pub(crate) const SHAPE_FROM_DATA: &str =
    "its shape depends on the data; end the model before it, and do the rest in Rust";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model was refused: what was found, and the way out where there is one.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    message: String,
    help: Option<String>,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// The operands do not suit an operator.
    Invalid,
    Unsupported,
    /// The file is damaged or past a limit, whatever the shapes of its inputs are.
    File,
}

impl Error {
    /// The model contradicts itself or its format.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: None,
            cause: Cause::Invalid,
        }
    }

    /// The model may well be right, but nnbake does not implement it.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self {
            cause: Cause::Unsupported,
            ..Self::new(message)
        }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    /// Adds a line of help after any that it has.
    pub(crate) fn more_help(self, more: String) -> Self {
        match self.help.clone() {
            Some(first) => self.help(format!("{first}\n  help: {more}")),
            None => self.help(more),
        }
    }

    /// Says where the trouble is, in front of the message.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    pub fn in_file(self, path: &Path) -> Self {
        self.within(path.display())
    }

    pub fn is_unsupported(&self) -> bool {
        self.cause == Cause::Unsupported
    }

    /// Says that no other shapes would avoid it.
    pub(crate) fn of_the_file(mut self) -> Self {
        if self.cause == Cause::Invalid {
            self.cause = Cause::File;
        }
        self
    }

    pub(crate) fn is_of_the_file(&self) -> bool {
        self.cause == Cause::File
    }

    /// Whether other shapes of the inputs might avoid it. A tensor without elements is the only
    /// unsupported thing that a size can cause.
    pub(crate) fn may_be_about_shapes(&self) -> bool {
        match self.cause {
            Cause::Invalid => true,
            Cause::Unsupported => self.message.contains("no elements"),
            Cause::File => false,
        }
    }

    /// Without the help.
    pub(crate) fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help
            .iter()
            .try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// The same as `Display`, since `unwrap` and a `main` that returns an error both print this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Returns [`Error::new`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::new(format!($($message)*)));
        }
    };
}

/// Returns [`Error::unsupported`] with a formatted message unless the condition holds.
macro_rules! ensure_supported {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::unsupported(format!($($message)*)));
        }
    };
}

pub(crate) use {ensure, ensure_supported};
