//! Calls of the runtime's kernels, and the *descriptors* that those take, as tokens.

#![allow(missing_docs)]

use std::any::Any;
use std::fmt::Debug;

use nnbake_compiler::ir::Size;
use nnbake_runtime::kernels::{self, Place};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};

use crate::emit::sizes::{size, with_field};

/// A constant that can be printed into generated code, which imports all of the runtime's
/// `kernels`. It stands in for `ToTokens`, which this crate cannot implement for foreign types.
pub trait Descriptor: Any + Debug {
    fn tokens(&self) -> TokenStream;
}

/// A kernel with its descriptor.
pub struct Call {
    /// Its path within the runtime's `kernels`.
    pub function: &'static str,
    /// For the greatest sizes.
    pub descriptor: Box<dyn Descriptor>,
    /// The fields that each run works out, by their paths.
    pub sized_fields: Vec<(String, Size)>,
}

impl Call {
    /// Has each run work a field out, unless its size is fixed. A `path` such as `strides.row` or
    /// `rows[1]` may leave out the structs around it.
    pub fn sized(mut self, path: &str, size: impl Into<Size>) -> Self {
        let size = size.into();
        if size.is_ranged() {
            self.sized_fields.push((path.to_owned(), size));
        }
        self
    }

    /// The descriptor, if it has this type.
    pub fn descriptor<D: Descriptor>(&self) -> Option<&D> {
        (&*self.descriptor as &dyn Any).downcast_ref()
    }
}

impl ToTokens for Call {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let function: TokenStream = self.function.parse().expect("it is a path");
        let mut descriptor = self.descriptor.tokens();
        for (path, value) in &self.sized_fields {
            descriptor = with_field(descriptor, path, &size(value));
        }
        tokens.extend(quote!(#function(&#descriptor, memory);));
    }
}

/// A [`Call`], with a check that the kernel exists and takes that descriptor.
macro_rules! call {
    ($first:ident $(:: $rest:ident)* ($descriptor:expr)) => {{
        let descriptor = $descriptor;
        let _ = |memory| nnbake_runtime::kernels::$first$(::$rest)*(&descriptor, memory);
        $crate::descriptor::Call {
            function: concat!(stringify!($first) $(, "::", stringify!($rest))*),
            descriptor: Box::new(descriptor),
            sized_fields: Vec::new(),
        }
    }};
}

/// Implements [`Descriptor`] for a struct of the runtime. Leaving out a field is an error.
macro_rules! descriptor {
    ($name:ident $(<$parameter:ident>)? { $($field:ident),* $(,)? }) => {
        impl$(<$parameter: $crate::descriptor::Descriptor>)? $crate::descriptor::Descriptor
            for nnbake_runtime::kernels::$name$(<$parameter>)?
        {
            fn tokens(&self) -> proc_macro2::TokenStream {
                let Self { $($field),* } = self;
                $(let $field = $crate::descriptor::Descriptor::tokens($field);)*
                quote::quote!($name { $($field: #$field),* })
            }
        }
    };
}

pub(crate) use {call, descriptor};

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Descriptor for $integer {
            fn tokens(&self) -> TokenStream {
                Literal::i128_unsuffixed(*self as i128).into_token_stream()
            }
        }
    )*};
}

integers!(i8, u8, i16, i32, u32, i64, usize);

impl Descriptor for f32 {
    fn tokens(&self) -> TokenStream {
        match *self {
            f32::INFINITY => quote!(f32::INFINITY),
            f32::NEG_INFINITY => quote!(f32::NEG_INFINITY),
            f32::MAX => quote!(f32::MAX),
            f32::MIN => quote!(f32::MIN),
            // The shortest digits that give this float, with an exponent where that is shorter.
            finite => format!("{finite:?}").parse().expect("it is a number"),
        }
    }
}

impl Descriptor for f64 {
    fn tokens(&self) -> TokenStream {
        match *self {
            f64::INFINITY => quote!(f64::INFINITY),
            f64::NEG_INFINITY => quote!(f64::NEG_INFINITY),
            finite => format!("{finite:?}").parse().expect("it is a number"),
        }
    }
}

impl Descriptor for bool {
    fn tokens(&self) -> TokenStream {
        self.to_token_stream()
    }
}

impl Descriptor for () {
    fn tokens(&self) -> TokenStream {
        quote!(())
    }
}

impl<A: Descriptor, B: Descriptor> Descriptor for (A, B) {
    fn tokens(&self) -> TokenStream {
        let first = self.0.tokens();
        let second = self.1.tokens();
        quote!((#first, #second))
    }
}

impl<T: Descriptor> Descriptor for Option<T> {
    fn tokens(&self) -> TokenStream {
        match self.as_ref().map(T::tokens) {
            Some(inner) => quote!(Some(#inner)),
            None => quote!(None),
        }
    }
}

impl<T: Descriptor, const N: usize> Descriptor for [T; N] {
    fn tokens(&self) -> TokenStream {
        array(self)
    }
}

/// As an array.
impl<T: Descriptor> Descriptor for Vec<T> {
    fn tokens(&self) -> TokenStream {
        array(self)
    }
}

fn array(items: &[impl Descriptor]) -> TokenStream {
    let items = items.iter().map(Descriptor::tokens);
    quote!([#(#items),*])
}

impl Descriptor for Place {
    fn tokens(&self) -> TokenStream {
        match *self {
            Self::Arena(offset) => tuple_variant(quote!(Arena), &offset),
            Self::Constant(offset) => tuple_variant(quote!(Constant), &offset),
            Self::Borrowed { index, arena } => {
                let index = index.tokens();
                let arena = arena.tokens();
                quote!(Borrowed { index: #index, arena: #arena })
            }
        }
    }
}

pub(crate) fn tuple_variant(name: TokenStream, field: &impl Descriptor) -> TokenStream {
    let field = field.tokens();
    quote!(#name(#field))
}

descriptor!(Entries { offset, len });
descriptor!(Grid { place, strides });
descriptor!(Strides { image, row, pixel });
descriptor!(ByteRange {
    zero_point,
    clamp,
    unsigned
});
descriptor!(ByteEncoding { flip, zero_point });
descriptor!(Multiplier { mantissa, exponent });
descriptor!(Rows {
    input,
    output,
    rows,
    len,
    input_pitch,
    output_pitch
});

/// A copy of `len` bytes to an offset in the arena.
pub(crate) fn copy(input: Place, output: usize, len: &Size) -> Call {
    call!(copy_rows(kernels::Rows {
        input,
        output,
        rows: 1,
        len: len.extent(),
        input_pitch: 0,
        output_pitch: 0
    }))
    .sized("len", len)
}
